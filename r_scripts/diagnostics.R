# coda's six diagnostics, per parameter and chain, so that an error affects only its own row.
#
# In R: source session.R, mcmc.R and this file, then call diagnose_draws() on an mcmc.list.

# coda's window() can refuse large iteration labels with thinning. They do not enter the z score.
compute_geweke_z <- function(x) {
  tryCatch(
    coda::geweke.diag(x)$z,
    error = function(e) coda::geweke.diag(coda::mcmc(as.vector(x)))$z
  )
}

# coda's default accuracy, r = 0.005, needs 3,746 draws per chain; r = 0.01 needs 937.
compute_raftery_lengths <- function(x) {
  accuracy <- if (coda::niter(x) >= 3746) 0.005 else 0.01
  result <- coda::raftery.diag(x, r = accuracy)$resmatrix
  if (identical(result[1], "Error")) stop("it needs at least ", result[2], " draws per chain")
  c(result, accuracy)
}

PER_CHAIN_DIAGNOSTICS <- list(
  heidel.diag = list(
    columns = c("stest", "start", "pvalue", "htest", "mean", "halfwidth"),
    compute = function(x) coda::heidel.diag(x)
  ),
  geweke.diag = list(columns = "z", compute = compute_geweke_z),
  raftery.diag = list(columns = c("M", "N", "Nmin", "I", "r"), compute = compute_raftery_lengths),
  HPDinterval = list(columns = c("lower", "upper"), compute = function(x) coda::HPDinterval(x))
)
POOLED_DIAGNOSTICS <- list(
  gelman.diag = list(
    columns = c("Point est.", "Upper C.I."),
    compute = function(x) coda::gelman.diag(x, autoburnin = FALSE)$psrf
  ),
  effectiveSize = list(columns = "effectiveSize", compute = function(x) coda::effectiveSize(x))
)

# Returns one table row: its values, or NAs and the error message.
run_diagnostic <- function(diagnostic, x) {
  tryCatch(
    {
      if (!all(is.finite(unlist(x)))) stop("some draws are not finite")
      if (diff(range(unlist(x))) == 0) stop("the draws are constant")
      values <- as.double(diagnostic$compute(x))
      if (is.na(values[1])) stop("coda returned no number")
      list(values = values, error = "")
    },
    error = function(e) {
      list(values = rep(NA_real_, length(diagnostic$columns)), error = conditionMessage(e))
    }
  )
}

diagnose_parameter <- function(x) {
  c(
    lapply(POOLED_DIAGNOSTICS, function(diagnostic) list(run_diagnostic(diagnostic, x))),
    lapply(PER_CHAIN_DIAGNOSTICS, function(diagnostic) {
      lapply(x, run_diagnostic, diagnostic = diagnostic)
    })
  )
}

# gelman.diag's Cholesky step fails on a constant or collinear parameter, so those are excluded.
compute_mpsrf <- function(draws) {
  pooled <- as.matrix(draws)
  usable <- which(apply(pooled, 2, function(x) all(is.finite(x)) && diff(range(x)) > 0))
  if (length(usable)) {
    decomposition <- qr(scale(pooled[, usable, drop = FALSE]), tol = 1e-6)
    usable <- sort(usable[decomposition$pivot[seq_len(decomposition$rank)]])
  }
  tryCatch(
    {
      if (length(usable) < 2) stop("it needs two parameters that vary separately")
      result <- coda::gelman.diag(draws[, usable, drop = FALSE], autoburnin = FALSE)
      list(mpsrf = result$mpsrf, excluded = as.double(setdiff(seq_len(ncol(pooled)), usable)))
    },
    error = function(e) list(error = conditionMessage(e))
  )
}

# Each table has a row for every parameter, or for every chain within every parameter.
diagnose_draws <- function(draws, process_count = 1) {
  results <- map_parameters(draws, process_count, diagnose_parameter)
  diagnostics <- c(POOLED_DIAGNOSTICS, PER_CHAIN_DIAGNOSTICS)
  tables <- lapply(stats::setNames(nm = names(diagnostics)), function(name) {
    rows <- unlist(lapply(results, `[[`, name), recursive = FALSE)
    list(
      columns = diagnostics[[name]]$columns,
      values = do.call(rbind, lapply(rows, `[[`, "values")),
      errors = vapply(rows, `[[`, "", "error")
    )
  })
  list(
    tables = tables,
    multivariate = compute_mpsrf(draws),
    versions = c(as.character(getRversion()), getNamespaceVersion("coda"))
  )
}
