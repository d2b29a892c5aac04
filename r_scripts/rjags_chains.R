# Keeps reproduce.R's chains alive between calls from Python, so that they can be extended.

draw_next_samples <- NULL

start_rjags <- function(directory) {
  # In the C locale R cannot translate non-ASCII characters, but it can pass their bytes unchanged.
  if (Sys.getlocale("LC_CTYPE") %in% c("C", "POSIX")) Encoding(directory) <- "unknown"
  settings <- read_settings(directory)
  draw_next_samples <<- start_chains(directory, settings)
  settings$samples
}

draw_rjags <- function(samples) from_mcmc_list(draw_next_samples(samples))
