# Sample model.txt of the working directory with ENGINE: rjags, rjags-glm or nimble.
#
#     Rscript compiler_peers.R ENGINE CHAIN_COUNT MONITOR...
#
# For each draw count on standard input, this writes the draws to draws.bin, and prints a line of
# "result", the CPU seconds of set-up and of sampling, and the elements' names, separated by tabs.

arguments <- commandArgs(TRUE)
engine <- arguments[1]
chain_count <- as.integer(arguments[2])
monitors <- arguments[-(1:2)]
WARMUP_COUNT <- 1000

get_cpu_seconds <- function() sum(proc.time()[-3])

read_values <- function(path) {
  values <- new.env()
  sys.source(path, values)
  as.list(values)
}

# Each `start_` function returns a function of the draw count, which returns one matrix per chain
# and the CPU seconds of sampling and of that call's warm-up.
start_rjags <- function(data, inits) {
  library(rjags)
  if (engine == "rjags-glm") load.module("glm")
  inits <- lapply(seq_len(chain_count), function(seed) {
    c(inits, .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed)
  })
  model <- jags.model("model.txt", data, inits, chain_count, n.adapt = 0, quiet = TRUE)
  update(model, WARMUP_COUNT, progress.bar = "none")
  adapt(model, 0, end.adaptation = TRUE)
  function(count) {
    start_seconds <- get_cpu_seconds()
    chains <- coda.samples(model, monitors, count, progress.bar = "none")
    list(chains = chains, seconds = get_cpu_seconds() - start_seconds, warmup_seconds = 0)
  }
}

start_nimble <- function(data, inits) {
  suppressMessages(library(nimble))
  nimbleOptions(verbose = FALSE)
  dimensions <- lapply(Filter(function(x) length(x) > 1, inits), function(x) dim(as.array(x)))
  code <- parse("model.txt")[[1]]
  model <- nimbleModel(code, data, inits = inits, dimensions = dimensions)
  compiled <- compileNimble(model, mcmc = buildMCMC(model, monitors = monitors))
  function(count) {
    result <- list(chains = list(), seconds = 0, warmup_seconds = 0)
    for (seed in seq_len(chain_count)) {
      set.seed(seed)
      compiled$model$setInits(inits)
      start_seconds <- get_cpu_seconds()
      compiled$mcmc$run(max(WARMUP_COUNT, count %/% 10), progressBar = FALSE)
      warm_seconds <- get_cpu_seconds()
      compiled$mcmc$run(count, reset = FALSE, resetMV = TRUE, progressBar = FALSE)
      result$seconds <- result$seconds + get_cpu_seconds() - warm_seconds
      result$warmup_seconds <- result$warmup_seconds + warm_seconds - start_seconds
      result$chains[[seed]] <- as.matrix(compiled$mcmc$mvSamples)
    }
    result
  }
}

start_engine <- if (engine == "nimble") start_nimble else start_rjags
draw_samples <- start_engine(read_values("data.R"), read_values("inits.R"))
setup_seconds <- get_cpu_seconds()
input <- file("stdin", "r")
while (length(count <- as.integer(readLines(input, 1)))) {
  result <- draw_samples(count)
  writeBin(as.numeric(unlist(result$chains)), "draws.bin")
  names <- gsub(" ", "", colnames(result$chains[[1]]))
  cat("\nresult", setup_seconds + result$warmup_seconds, result$seconds, names, sep = "\t")
  cat("\n")
  flush(stdout())
}
