# coda's and posterior's own summaries of an mcmc.list, as matrices with a row for each parameter.

summarise_parameters <- function(draws, columns, process_count, summarise) {
  rows <- map_parameters(draws, process_count, function(x) as.double(summarise(x)))
  list(columns = columns, values = do.call(rbind, rows))
}

summarise_with_coda <- function(draws, process_count = 1) {
  columns <- c("mean", "sd", "mcse", "q2.5", "median", "q97.5")
  summarise_parameters(draws, columns, process_count, function(x) {
    if (!all(is.finite(unlist(x)))) return(rep(NA, length(columns)))
    result <- summary(x, quantiles = c(0.025, 0.5, 0.975))
    c(result$statistics[c("Mean", "SD", "Time-series SE")], result$quantiles)
  })
}

summarise_with_posterior <- function(draws, process_count = 1) {
  loadNamespace("posterior")
  columns <- c("mean", "sd", "mcse", "q2.5", "median", "q97.5", "ess_bulk", "ess_tail", "r_hat")
  summarise_parameters(draws, columns, process_count, function(x) {
    x <- matrix(unlist(x), ncol = length(x))
    c(
      mean(x), stats::sd(x), posterior::mcse_mean(x),
      posterior::quantile2(x, c(0.025, 0.5, 0.975)),
      posterior::ess_bulk(x), posterior::ess_tail(x), posterior::rhat(x)
    )
  })
}
