# Conversion between coda's mcmc.list and an array shaped (draws, chains, parameters).

as_mcmc_list <- function(values, names, start, thin) {
  coda::mcmc.list(lapply(seq_len(dim(values)[2]), function(index) {
    chain <- values[, index, ]
    dim(chain) <- dim(values)[-2]
    dimnames(chain) <- list(NULL, names)
    coda::mcmc(chain, start = start, thin = thin)
  }))
}

from_mcmc_list <- function(draws) {
  draws <- coda::as.mcmc.list(draws)
  # coda's constructor checks that the chains agree in names and iterations.
  draws <- coda::mcmc.list(unclass(draws))
  values <- array(0, c(coda::niter(draws), coda::nchain(draws), coda::nvar(draws)))
  for (index in seq_along(draws)) values[, index, ] <- as.double(draws[[index]])
  list(
    values = values,
    names = coda::varnames(draws, allow.null = FALSE),
    mcpar = as.double(coda::mcpar(draws[[1]]))
  )
}

save_uncompressed <- function(value, path) saveRDS(value, path, compress = FALSE)

# Applies `callback` to each parameter's mcmc.list, and re-raises the forked processes' warnings.
map_parameters <- function(draws, process_count, callback) {
  columns <- seq_len(coda::nvar(draws))
  results <- parallel::mclapply(columns, mc.cores = process_count, function(column) {
    capture_conditions(callback, list(draws[, column, drop = FALSE]))
  })
  lapply(results, function(result) {
    if (!is.list(result)) stop("a forked R process died")
    for (text in result$warnings) warning(text)
    if (is.null(result$value)) stop(result$error, result$missing_package)
    result$value
  })
}
