# Writes one rjags run as jags.samples and posterior return it, into the working directory.
suppressMessages(library(rjags))
code <- "model {
  for (i in 1:2) { for (j in 1:3) { b[i, j] ~ dnorm(10 * i + j, 1) } }
  tau.c ~ dgamma(3, 1)
}"
compile_model <- function() {
  inits <- lapply(1:3, function(k) list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = k))
  model <- jags.model(textConnection(code), inits = inits, n.chains = 3, quiet = TRUE)
  update(model, 100, progress.bar = "none")
  model
}
sample_traces <- function(nodes, ...) {
  jags.samples(compile_model(), nodes, 60, thin = 3, progress.bar = "none", ...)
}
sample_chains <- function(nodes) {
  coda.samples(compile_model(), nodes, 60, thin = 3, progress.bar = "none")
}
chains <- sample_chains(c("b", "tau.c"))
frame <- posterior::as_draws_df(chains)
set.seed(1)
forms <- list(
  array = posterior::as_draws_array(frame), df = frame, list = posterior::as_draws_list(frame),
  matrix = posterior::as_draws_matrix(frame), rvars = posterior::as_draws_rvars(frame)
)
rvars <- forms$rvars
dimnames(rvars$b) <- list(c("Ana", "Bo"), NULL)
rvars$single <- rvars$b[1, 1, drop = FALSE]
rvars$row <- rvars$b[2, , drop = TRUE]
constant_rvars <- forms$rvars
constant_rvars$k <- posterior::as_rvar(c(2, 3))
constant_rvars <- constant_rvars[c("k", "b")]
resampled <- posterior::resample_draws(posterior::merge_chains(forms$matrix), weights = (1:60)^4)
uneven <- forms$list
uneven[[2]] <- lapply(uneven[[2]], head, 15)
labelled <- frame
labelled$group <- factor("a")
weighted <- lapply(forms, posterior::weight_draws, weights = 1:60)
weighted$mcmc <- mcmc.list(lapply(1:3, function(k) mcmc(unclass(weighted$array)[, k, ])))

objects <- c(forms, weighted = weighted, list(
  chains = chains,
  traces = sample_traces(c("b", "tau.c")),
  trace = sample_traces("b")$b,
  trace_and_mean = sample_traces(c("b", "tau.c", "b"), type = c("trace", "trace", "mean")),
  trace_ranges = sample_traces(c("b[2,2:3]", "b[1,1]")),
  chains_b = sample_chains("b"),
  chains_ranges = sample_chains(c("b[2,2:3]", "b[1,1]")),
  means = sample_traces("b", type = "mean"),
  shuffled_df = frame[sample(60), ],
  shuffled_array = forms$array[sample(20), , ],
  shuffled_matrix = suppressWarnings(forms$matrix[sample(60), ]),
  plain_df = as.data.frame(frame)[sample(60), ],
  subset_df = frame[frame$.chain != 2 & frame$.iteration %in% seq(6, 20, 2), ],
  irregular_df = frame[frame$.iteration %in% c(1, 2, 7), ],
  named_rvars = rvars,
  named_rvars_array = posterior::as_draws_array(rvars),
  constant_rvars = constant_rvars,
  resampled_matrix = resampled,
  resampled_matrix_array = posterior::as_draws_array(resampled),
  unequal_df = frame[frame$.chain != 2 | frame$.iteration > 5, ],
  unequal_list = uneven,
  repeated_df = rbind(as.data.frame(frame), as.data.frame(frame)),
  labelled_df = labelled,
  plain_matrix = as.matrix(chains),
  plain_array = unclass(forms$array)
))
for (name in names(objects)) saveRDS(objects[[name]], paste0(name, ".rds"))
if (getRversion() >= "4.5") saveRDS(chains, "zstd.rds", compress = "zstd")
