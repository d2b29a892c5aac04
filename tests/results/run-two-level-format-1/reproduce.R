# Repeats a scedbridge run in rjags, from the files beside this script. It needs rjags and coda.
#
#   Rscript reproduce.R              prints the summary and says whether the draws are identical
#   Rscript reproduce.R draws.rds    also saves the mcmc.list
#   source("reproduce.R")            leaves the mcmc.list in `draws`

# The files hold assignments of numbers and text. Nothing else in them can run.
read_values <- function(folder, file) {
  allowed <- list2env(mget(c("<-", "c", "-", "structure"), baseenv()), parent = emptyenv())
  values <- new.env(parent = allowed)
  eval(parse(file.path(folder, file), keep.source = FALSE), values)
  as.list(values, all.names = TRUE)
}

# Each chain is a model of its own, as in scedbridge. In a model with several chains, conjugate
# samplers work out a linear predictor's slopes from the first, which moves the others' last digits.
start_chain <- function(chain, folder, data, settings) {
  inits <- read_values(folder, sprintf("inits%d.R", chain))
  model <- rjags::jags.model(file.path(folder, "model.jags"), data, inits, n.adapt = 0, quiet = TRUE)
  rjags::adapt(model, settings$adapt, end.adaptation = TRUE, progress.bar = "none")
  if (settings$burn_in > 0) stats::update(model, settings$burn_in, progress.bar = "none")
  model
}

draw_chain <- function(model, samples, settings) {
  draws <- rjags::coda.samples(
    model, settings$monitors, samples * settings$thin, settings$thin,
    na.rm = FALSE, progress.bar = "none"
  )
  chain <- draws[[1]][, settings$elements, drop = FALSE]
  colnames(chain) <- settings$parameters
  chain
}

# Returns a function that gives the next draws of the burnt-in chains, under scedbridge's names.
start_chains <- function(folder, settings) {
  loadNamespace("rjags")
  for (module in settings$modules) rjags::load.module(module, quiet = TRUE)
  data <- read_values(folder, "data.R")
  models <- lapply(seq_len(settings$chains), start_chain, folder, data, settings)
  function(samples) coda::mcmc.list(lapply(models, draw_chain, samples, settings))
}

checksum <- function(draws) {
  path <- tempfile()
  on.exit(unlink(path))
  output <- file(path, "wb")
  for (chain in draws) {
    writeBin(replace(as.vector(chain), is.na(chain), 0), output, endian = "little")
  }
  close(output)
  unname(tools::md5sum(path))
}

reproduce <- function(folder, save_as = character()) {
  settings <- read_values(folder, "settings.R")
  draws <- start_chains(folder, settings)(settings$samples)
  if (length(save_as)) saveRDS(draws, save_as[1])
  describe <- function(x) {
    c(mean = mean(x), sd = stats::sd(x), stats::quantile(x, c(0.025, 0.5, 0.975), na.rm = TRUE))
  }
  table <- t(apply(as.matrix(draws), 2, describe))
  print(table, digits = 4)
  # Chains that part ways have means that differ by Monte Carlo error, a million times this.
  rounding <- 1e-8 * table[, "sd"] + 1e-14 * abs(table[, "mean"])
  close <- abs(table[, "mean"] - settings$means) <= rounding
  if (settings$convergence != "converged") cat("\nThe saved run has not converged.\n")
  if (is.null(settings$checksum)) {
    cat("\nThe saved run is from the native engine: expect agreement within Monte Carlo error.\n")
  } else if (checksum(draws) == settings$checksum) {
    cat("\nThe draws are identical to the saved run's, to the last digit.\n")
  } else if (any(close, na.rm = TRUE) && all(close, na.rm = TRUE)) {
    cat("\nThe draws differ from the saved run's by rounding only: every mean is within 1e-8 SD.\n")
    cat("R's JAGS is built with another linear algebra library.\n")
  } else {
    text <- "The draws differ from the saved run's. A file was changed, or JAGS is another build."
    if (interactive()) warning(text, call. = FALSE) else stop(text, call. = FALSE)
  }
  invisible(draws)
}

if (!exists("functions_only", inherits = FALSE)) {
  draws <- local({
    sourced <- unlist(lapply(sys.frames(), function(frame) frame$ofile))
    if (length(sourced)) {
      path <- sourced[length(sourced)]
      # After source(chdir = TRUE), a relative path no longer leads here.
      reproduce(if (file.exists(path)) dirname(path) else ".")
    } else {
      # Rscript passes a space in the script's path as ~+~.
      path <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
      reproduce(dirname(c(gsub("~+~", " ", path, fixed = TRUE), ".")[1]), commandArgs(TRUE))
    }
  })
}
