# bugs() of R2WinBUGS and R2OpenBUGS, sampled in Python, and the `bugs` object that it returns.
# The arguments keep the names, order and defaults that those packages document.

QUANTILE_LEVELS <- c(0.025, 0.25, 0.5, 0.75, 0.975)

# n.iter and n.burnin count the iterations before thinning.
run_winbugs <- function(data, inits, parameters.to.save, model.file = "model.bug", n.chains = 3,
                        n.iter = 2000, n.burnin = floor(n.iter / 2),
                        n.thin = max(1, floor(n.chains * (n.iter - n.burnin) / n.sims)),
                        n.sims = 1000, bin = NULL, debug = FALSE, DIC = TRUE, digits = 5,
                        codaPkg = FALSE, bugs.directory = NULL, program = "WinBUGS",
                        working.directory = NULL, clearWD = FALSE, useWINE = NULL, WINE = NULL,
                        newWINE = NULL, WINEPATH = NULL, bugs.seed = NULL, summary.only = FALSE,
                        save.history = NULL, over.relax = FALSE, seed = NULL) {
  if (missing(inits)) inits <- NULL
  if (is.null(bugs.seed)) bugs.seed <- seed
  lengths <- list(
    burn_in = ceiling(n.burnin / n.thin) * n.thin, samples = ceiling((n.iter - n.burnin) / n.thin)
  )
  run_bugs("R2WinBUGS", environment(), parent.frame(), lengths, c("coda", "codaIndex.txt"))
}

# n.iter and n.burnin count the iterations after thinning.
run_openbugs <- function(data, inits, parameters.to.save, n.iter, model.file = "model.txt",
                         n.chains = 3, n.burnin = floor(n.iter / 2), n.thin = 1, saveExec = FALSE,
                         restart = FALSE, debug = FALSE, DIC = TRUE, digits = 5, codaPkg = FALSE,
                         OpenBUGS.pgm = NULL, working.directory = NULL, clearWD = FALSE,
                         useWINE = FALSE, WINE = NULL, newWINE = TRUE, WINEPATH = NULL,
                         bugs.seed = 1, summary.only = FALSE, save.history = NULL,
                         over.relax = FALSE) {
  if (missing(inits)) inits <- NULL
  if (restart) stop("restart = TRUE needs OpenBUGS' saved state; run one call with a larger n.iter")
  program <- "OpenBUGS"
  lengths <- list(burn_in = n.burnin * n.thin, samples = n.iter - n.burnin)
  run_bugs("R2OpenBUGS", environment(), parent.frame(), lengths, c("CODAchain", "CODAindex.txt"))
}

intercept_bugs <- function(package, ...) {
  run <- if (package == "R2WinBUGS") run_winbugs else run_openbugs
  for (name in c("bugs", "openbugs")) replace_function(package, name, function(original) run)
}

# Returns `data` as a named list. Text, or a list of text, names variables of `caller`.
resolve_data <- function(data, caller) {
  if (length(data) && all(vapply(data, is.character, NA))) {
    names <- unlist(data, use.names = FALSE)
    data <- stats::setNames(lapply(names, get, envir = caller), names)
  }
  if (length(data) && (is.null(names(data)) || !all(nzchar(names(data))))) {
    stop("every element of data needs a name, as in list(y = y, N = N)", call. = FALSE)
  }
  as.list(data)
}

# Returns a list of initial values for each chain. A function may take the argument `chain`.
resolve_inits <- function(inits, chain_count) {
  if (is.function(inits)) {
    has_chain <- "chain" %in% names(formals(inits))
    return(lapply(seq_len(chain_count), function(k) if (has_chain) inits(chain = k) else inits()))
  }
  if (is.null(inits)) return(rep(list(list()), chain_count))
  if (length(inits) != chain_count || !(is.character(inits) || all(vapply(inits, is.list, NA)))) {
    stop("inits must be a function, or a list with a list for each of the ", chain_count,
         " chains (n.chains)", call. = FALSE)
  }
  unname(as.list(inits))
}

format_model <- function(model) {
  # %_% joins a distribution to its bounds, which would otherwise not be valid R.
  gsub("%_%", "", c("model", deparse(body(model), width.cutoff = 500, control = "digits17")))
}

write_model <- function(model, con = "model.bug", digits = 5) writeLines(format_model(model), con)

locate_input <- function(path, directory) {
  path <- resolve_file(path)
  if (!grepl("^[/~]", path)) {
    # Without a working.directory, bugs() works in R's temporary directory and looks there too.
    candidates <- file.path(if (is.null(directory)) c(".", tempdir()) else directory, path)
    path <- c(candidates[file.exists(candidates)], candidates)[1]
  }
  # Windows ignores the case of file names.
  siblings <- list.files(dirname(path), full.names = TRUE)
  match <- siblings[tolower(basename(siblings)) == tolower(basename(path))]
  if (!file.exists(path) && length(match) != 1) stop(path, " does not exist", call. = FALSE)
  normalizePath(if (file.exists(path)) path else match)
}

# `arguments` is the frame of the call of bugs(), and `caller` that of its caller.
run_bugs <- function(package, arguments, caller, lengths, coda_names) {
  directory <- resolve_directory(arguments$working.directory, is_written = arguments$codaPkg)
  model <- arguments$model.file
  if (is.function(model)) {
    write_model(model, model_path <- file.path(tempdir(), "model.file"))
    model <- model_path
  }
  describe_input <- function(input) {
    if (is.character(input)) return(locate_input(input, directory))
    for (name in names(input)[vapply(input, is.character, NA)]) {
      stop(name, " is text, and BUGS takes only numbers", call. = FALSE)
    }
    convert_arrays(input)
  }
  data <- arguments$data
  if (!(is_text(data) && grepl("[.]txt$", data))) data <- resolve_data(data, caller)
  inits <- resolve_inits(arguments$inits, arguments$n.chains)
  monitors <- unlist(arguments$parameters.to.save)
  if (!(is_count(arguments$n.thin) && lengths$samples >= 4)) {
    stop("n.iter, n.burnin and n.thin must leave at least 4 draws a chain", call. = FALSE)
  }
  draws <- send_request(
    "bugs",
    name = paste0(package, "::bugs"), line = get_script_line(),
    model = locate_input(model, directory), data = describe_input(data),
    inits = if (any(lengths(inits))) lapply(inits, describe_input), monitors = monitors,
    options = lapply(FUN = floor, c(lengths, list(
      chains = arguments$n.chains, thin = arguments$n.thin,
      seed = abs(c(arguments$bugs.seed, 1)[1]) # Without a seed, BUGS repeats its draws too.
    )))
  )
  nodes <- unique(c(get_node_names(monitors), if (arguments$DIC) "deviance"))
  sims <- convert_to_array(draws)
  sims <- sims[, , order_elements(dimnames(sims)[[3]], nodes), drop = FALSE]
  if (arguments$codaPkg) {
    return(write_coda_files(sims, lengths$burn_in / arguments$n.thin + 1, directory, coda_names))
  }
  fit <- as_bugs_array(
    sims, model, arguments$program[1], arguments$DIC && "deviance" %in% dimnames(sims)[[3]],
    n.iter = arguments$n.iter, n.burnin = arguments$n.burnin, n.thin = arguments$n.thin
  )
  if (arguments$summary.only) summarise_as_log(fit, lengths$burn_in + 1) else fit
}

# Returns a list of matrices, one for each chain, as an array of draws by chains by elements.
convert_to_array <- function(chains) {
  names <- colnames(chains[[1]])
  values <- array(unlist(chains), c(nrow(chains[[1]]), length(names), length(chains)))
  `dimnames<-`(aperm(values, c(1, 3, 2)), list(NULL, NULL, names))
}

get_node_names <- function(elements) trimws(sub("\\[.*", "", elements))

# Returns the subscripts of one node's `elements`, a row for each; a scalar has no columns.
parse_subscripts <- function(elements) {
  texts <- strsplit(sub("^[^[]*\\[?([^]]*)\\]?$", "\\1", elements), ",")
  matrix(as.integer(unlist(texts)), length(elements), byrow = TRUE)
}

# Returns the indices of the `elements` of `nodes`, in that order and row-major, as BUGS lists them.
order_elements <- function(elements, nodes) {
  unlist(lapply(nodes, function(node) {
    indices <- which(get_node_names(elements) == node)
    if (length(indices) < 2) return(indices)
    indices[do.call(order, as.data.frame(parse_subscripts(elements[indices])))]
  }))
}

# Splits the columns of `values` into an array for each node, with the rows as its first axis.
# If `is_compact`, an axis omits the subscripts that no column has, as in a `bugs` object.
split_nodes <- function(values, is_compact, drop_rows = FALSE) {
  nodes <- get_node_names(colnames(values))
  lapply(split(seq_along(nodes), factor(nodes, unique(nodes))), function(columns) {
    if (length(columns) == 1) return(unname(values[, columns]))
    subscripts <- parse_subscripts(colnames(values)[columns])
    if (is_compact) subscripts[] <- apply(subscripts, 2, function(x) match(x, sort(unique(x))))
    shape <- apply(subscripts, 2, max)
    cells <- matrix(NA_real_, nrow(values), prod(shape))
    cells[, 1 + (subscripts - 1) %*% cumprod(c(1, shape))[seq_along(shape)]] <- values[, columns]
    array(cells, c(if (!drop_rows) nrow(values), shape))
  })
}

split_statistic <- function(values, is_compact) split_nodes(t(values), is_compact, drop_rows = TRUE)

get_column <- function(table, name) stats::setNames(table[, name], rownames(table))

# Returns the PSRF of Brooks and Gelman (1998), and the effective size of Gelman et al. (2003,
# section 11.6), for `x`, a matrix of draws by chains.
compute_psrf <- function(x) {
  n <- nrow(x)
  m <- ncol(x)
  means <- colMeans(x)
  variances <- apply(x, 2, stats::var)
  within <- mean(variances)
  between <- n * stats::var(means)
  if (!isTRUE(within > 0)) return(c(1, 1))
  marginal <- ((n - 1) * within + between) / n
  pooled <- marginal + between / (m * n)
  covariance <- n / m * stats::cov(variances, (means - mean(means))^2)
  pooled_variance <- ((n - 1)^2 * stats::var(variances) / m +
    (1 + 1 / m)^2 * 2 * between^2 / (m - 1) + 2 * (n - 1) * (1 + 1 / m) * covariance) / n^2
  df <- min(2 * pooled^2 / max(pooled_variance, 0), 1000)
  c(sqrt(pooled / within * (df + 3) / (df + 1)), m * n * min(marginal / between, 1))
}

# The `summary` of a `bugs` object. If `use_logs`, positive elements are judged on the log scale.
summarise_array <- function(sims, use_logs = TRUE) {
  has_chains <- dim(sims)[2] > 1
  table <- t(apply(sims, 3, function(x) {
    is_logged <- use_logs && isTRUE(all(x > 0))
    scaled <- if (is_logged) log(x) else x
    quantiles <- stats::quantile(scaled, QUANTILE_LEVELS, na.rm = TRUE, names = FALSE)
    c(mean(x), stats::sd(x), if (is_logged) exp(quantiles) else quantiles,
      if (has_chains) compute_psrf(scaled))
  }))
  colnames(table) <- c(
    "mean", "sd", paste0(100 * QUANTILE_LEVELS, "%"), if (has_chains) c("Rhat", "n.eff")
  )
  if (has_chains) table[, "n.eff"] <- round(signif(table[, "n.eff"], 2))
  table
}

pool_chains <- function(sims) {
  matrix(sims, ncol = dim(sims)[3], dimnames = list(NULL, dimnames(sims)[[3]]))
}

as_bugs_array <- function(sims.array, model.file = NULL, program = NULL, DIC = FALSE,
                          DICOutput = NULL, n.iter = NULL, n.burnin = 0, n.thin = 1) {
  shape <- dim(sims.array)
  elements <- dimnames(sims.array)[[3]]
  nodes <- get_node_names(elements)
  indices <- unname(split(seq_along(nodes), factor(nodes, unique(nodes))))
  subscripts <- lapply(indices, function(k) if (length(k) > 1) parse_subscripts(elements[k]))
  summary <- summarise_array(sims.array)
  # A `bugs` object holds the pooled draws in random order.
  sims <- pool_chains(sims.array)[sample(shape[1] * shape[2]), , drop = FALSE]
  last_values <- lapply(seq_len(shape[2]), function(chain) {
    values <- split_statistic(stats::setNames(sims.array[shape[1], chain, ], elements), TRUE)
    lapply(values[names(values) != "deviance"], function(x) if (length(dim(x)) > 1) x else c(x))
  })
  fit <- list(
    n.chains = shape[2], n.iter = c(n.iter, (shape[1] + n.burnin) * n.thin)[1], n.burnin = n.burnin,
    n.thin = n.thin, n.keep = shape[1], n.sims = nrow(sims), sims.array = sims.array,
    sims.list = split_nodes(sims, TRUE), sims.matrix = sims, summary = summary,
    mean = split_statistic(get_column(summary, "mean"), TRUE),
    sd = split_statistic(get_column(summary, "sd"), TRUE),
    median = split_statistic(get_column(summary, "50%"), TRUE),
    root.short = unique(nodes), long.short = indices,
    dimension.short = vapply(subscripts, function(x) max(0, ncol(x)), 0),
    indexes.short = lapply(subscripts, function(x) if (length(x)) unname(split(x, row(x)))),
    last.values = last_values, program = program, model.file = model.file, isDIC = DIC
  )
  if (DIC) {
    deviance <- matrix(sims.array[, , "deviance"], shape[1])
    penalty <- mean(apply(deviance, 2, stats::var)) / 2
    fit <- c(fit, list(DICbyR = TRUE, pD = penalty, DIC = mean(deviance) + penalty))
  }
  structure(fit, class = "bugs")
}

# What bugs(summary.only = TRUE) reads from the log of BUGS.
summarise_as_log <- function(fit, start) {
  table <- fit$summary
  errors <- table[, "sd"] / sqrt(coda::effectiveSize(convert_bugs_to_mcmc_list(fit)))
  stats <- cbind(
    table[, c("mean", "sd"), drop = FALSE], MCerror = errors, "2.5%" = table[, "2.5%"],
    median = table[, "50%"], "97.5%" = table[, "97.5%"], start = start, sample = fit$n.sims
  )
  DIC <- if (fit$isDIC) {
    Dbar <- fit$DIC - fit$pD
    rbind(total = c(Dbar = Dbar, Dhat = Dbar - fit$pD, pD = fit$pD, DIC = fit$DIC))
  }
  list(stats = stats, DIC = if (is.null(DIC)) NA else DIC)
}

# Returns the paths of the chains' files. `names` are their prefix and the name of the index.
write_coda_files <- function(sims, start, directory, names) {
  directory <- normalizePath(c(directory, tempdir())[1])
  ends <- nrow(sims) * seq_len(dim(sims)[3])
  index <- sprintf("%s\t%d\t%d", dimnames(sims)[[3]], ends - nrow(sims) + 1L, ends)
  writeLines(index, file.path(directory, names[2]))
  paths <- file.path(directory, paste0(names[1], seq_len(ncol(sims)), ".txt"))
  iterations <- start - 1 + seq_len(nrow(sims))
  for (chain in seq_along(paths)) {
    writeLines(sprintf("%.0f\t%.17g", iterations, sims[, chain, ]), paths[chain])
  }
  paths
}

convert_bugs_to_mcmc_list <- function(x, ...) {
  coda::mcmc.list(lapply(seq_len(x$n.chains), function(chain) {
    coda::mcmc(pool_chains(x$sims.array[, chain, , drop = FALSE]), x$n.burnin + 1, thin = x$n.thin)
  }))
}
