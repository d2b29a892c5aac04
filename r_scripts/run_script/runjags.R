# The stand-in for runjags. Every `method` runs through rjags.

FIT_STATISTICS <- c("dic", "pd", "ped", "popt", "full.pd")
# The real object has these too. Returning NULL for them would let a script continue wrongly.
ABSENT_RUNJAGS_FIELDS <- c(
  "dic", "deviance.table", "deviance.sum", "pd", "mcse", "crosscorr", "autocorr", "samplers",
  "stochastic", "discrete", "trace", "density", "hist"
)
SECONDS_PER_UNIT <- c(s = 1, m = 60, h = 3600, d = 86400, w = 604800)

describe_runjags <- function() {
  functions <- list(
    run.jags = run_runjags, autorun.jags = run_runjags_until_converged,
    extend.jags = extend_runjags, autoextend.jags = extend_runjags_until_converged,
    combine.mcmc = combine_mcmc, dump.format = format_dump, list.format = parse_dump,
    add.summary = function(runjags.object, vars = NA, ...) summarise_runjags(runjags.object, vars),
    runjags.options = function(...) invisible(list()), as.jags = function(x, ...) x$jags.model,
    extract = function(x, what, n.iter = x$sample, ...) {
      if (!tolower(what) %in% c("dic", "ped")) stop_needing_package("runjags", "extract()")
      rjags::dic.samples(x$jags.model, n.iter, type = if (tolower(what) == "dic") "pD" else "popt")
    }
  )
  functions[c("run.JAGS", "autorun.JAGS")] <- functions[c("run.jags", "autorun.jags")]
  methods <- list(
    summary.runjags = function(object, vars = NA, ...) summarise_runjags(object, vars)$summaries,
    print.runjags = function(x, digits = 5, ...) print(summary(x, ...), digits = digits),
    plot.runjags = function(x, vars = NA, ...) plot(select_variables(x$mcmc, vars)),
    as.mcmc.list.runjags = function(x, vars = NA, ...) select_variables(x$mcmc, vars),
    as.mcmc.runjags = function(x, vars = NA, ...) combine_mcmc(x, vars = vars),
    `$.runjags` = function(x, name) {
      if (name %in% setdiff(ABSENT_RUNJAGS_FIELDS, names(x))) {
        stop_needing_package("runjags", paste0("$", name))
      }
      x[[name, exact = FALSE]]
    }
  )
  absent <- c(
    "run.jags.study", "drop.k", "results.jags", "combine.jags", "divide.jags", "template.jags",
    "read.jagsfile", "write.jagsfile", "read.winbugs", "as.runjags", "failed.jags", "findjags",
    "testjags", "cleanup.jags", "load.runjagsmodule", "runjags.getOption", "contrasts.mcmc"
  )
  list(functions = functions, methods = methods, absent = absent)
}

is_unset <- function(value) is.null(value) || identical(value, NA) || identical(value, "")

format_dump <- function(namedlist = list(), ...) {
  control <- c("showAttributes", "digits17")
  texts <- vapply(namedlist, function(x) paste(deparse(x, control = control), collapse = ""), "")
  paste0('"', names(namedlist), '" <- ', texts, "\n", collapse = "")
}

parse_dump <- function(data = character(), ...) {
  values <- new.env(parent = baseenv())
  eval(parse(text = data, keep.source = FALSE), values)
  as.list(values, all.names = TRUE)
}

# Returns the comma-separated entries of the comments in `code` such as `#monitor# a, b[1, 2]`.
find_directives <- function(code, tag) {
  texts <- regmatches(code, gregexpr(sprintf("#%s#\\K[^#\n]*", tag), code, perl = TRUE))[[1]]
  entries <- trimws(unlist(strsplit(texts, "[,;](?![^[(]*[])])", perl = TRUE)))
  entries[nzchar(entries)]
}

# Returns each chain's initial values: `inits`, and the variables that `#inits#` names.
resolve_runjags_inits <- function(inits, chain_count, variables) {
  if (is.character(inits)) inits <- lapply(inits, parse_dump)
  is_one_set <- is.list(inits) && !all(vapply(inits, is.list, NA))
  if (is.na(chain_count)) {
    set_count <- if (is.list(inits) && !is_one_set) length(inits)
    chain_count <- c(set_count, lengths(Filter(is.list, variables)), 2)[1]
  }
  if (is_one_set) inits <- list(inits)
  if (is.list(inits) && length(inits)) inits <- rep_len(inits, chain_count)
  Map(resolve_inits(inits, chain_count), seq_len(chain_count), f = function(values, chain) {
    utils::modifyList(lapply(variables, function(x) {
      if (is.list(x)) x[[chain]] else if (is.function(x)) resolve_inits(x, chain)[[chain]] else x
    }), values)
  })
}

start_runjags <- function(caller, model, monitor = NA, data = NA, n.chains = NA, inits = NA,
                          adapt = 1000, datalist = NA, initlist = NA, modules = "", factories = "",
                          mutate = NA, thin = 1, ...) {
  if (!is_unset(mutate)) stop_needing_package("runjags", "mutate =")
  is_code <- any(grepl("{", model, fixed = TRUE))
  lines <- if (is_code) model else readLines(locate_input(model, NULL), warn = FALSE)
  code <- paste(lines, collapse = "\n")
  if (is.character(data)) data <- parse_dump(if (file.exists(data[1])) readLines(data) else data)
  if (is.function(data)) data <- data()
  data <- c(if (!is_unset(data)) as.list(data), if (is.list(datalist)) datalist)
  get_variables <- function(names) sapply(names, get, envir = caller, simplify = FALSE)
  data <- c(data, get_variables(setdiff(find_directives(code, "data"), names(data))))
  if (is_unset(inits)) inits <- if (!is_unset(initlist)) initlist
  inits <- resolve_runjags_inits(inits, n.chains, get_variables(find_directives(code, "inits")))
  monitors <- unique(c(if (!is_unset(monitor)) monitor, find_directives(code, "monitor")))
  monitors <- monitors[!tolower(monitors) %in% FIT_STATISTICS]
  modules <- c(if (!is_unset(modules)) unlist(modules), find_directives(code, "modules"))
  modules <- sub("[ (].*", "", modules[!grepl("off|FALSE", modules)])
  if ("runjags" %in% modules) stop_needing_package("runjags", "Its JAGS module")
  modules <- c(modules, if ("deviance" %in% monitors) "dic")
  set_factories(c(if (!is_unset(factories)) factories, find_directives(code, "factories")), modules)
  writeLines(code, path <- tempfile("model"))
  jags_model <- compile_model(path, data, inits, modules, quiet = TRUE)
  burn_in_model(jags_model, adapt, 0)
  structure(
    list(jags.model = jags_model, model = code, monitor = monitors, thin = thin, burnin = adapt),
    class = "runjags"
  )
}

run_runjags <- function(model, monitor = NA, data = NA, n.chains = NA, inits = NA, burnin = 4000,
                        sample = 10000, ...) {
  fit <- start_runjags(parent.frame(), model, monitor, data, n.chains, inits, ...)
  extend_runjags(fit, burnin = burnin, sample = sample)
}

run_runjags_until_converged <- function(model, monitor = NA, data = NA, n.chains = NA, inits = NA,
                                        startburnin = 4000, startsample = 10000, ...) {
  fit <- start_runjags(parent.frame(), model, monitor, data, n.chains, inits, ...)
  extend_runjags_until_converged(fit, startburnin = startburnin, startsample = startsample, ...)
}

draw_runjags <- function(fit, burn_in, sample, combine) {
  burn_in_model(fit$jags.model, 0, burn_in)
  draws <- rjags::coda.samples(fit$jags.model, fit$monitor, sample * fit$thin, fit$thin)
  draws <- sort_by_monitors(draws, fit$monitor)
  if (combine && !is.null(fit$mcmc)) {
    draws <- Map(rbind, fit$mcmc, draws)
  } else {
    fit$burnin <- fit$burnin + burn_in + sum(fit$sample) * fit$thin
  }
  fit$mcmc <- coda::mcmc.list(lapply(draws, function(chain) {
    coda::mcmc(as.matrix(chain), fit$burnin + 1, thin = fit$thin)
  }))
  fit$sample <- coda::niter(fit$mcmc)
  fit$end.state <- vapply(fit$jags.model$state(internal = TRUE), format_dump, "")
  fit
}

extend_runjags <- function(runjags.object, add.monitor = character(), drop.monitor = character(),
                           combine = !length(c(add.monitor, drop.monitor)), burnin = 0,
                           sample = 10000, thin = runjags.object$thin, ...) {
  fit <- runjags.object
  fit$monitor <- setdiff(union(fit$monitor, add.monitor), drop.monitor)
  fit$thin <- thin
  summarise_runjags(draw_runjags(fit, burnin, sample, combine))
}

# Samples anew until every PSRF is at most psrf.target, then extends to Raftery and Lewis' length.
extend_runjags_until_converged <- function(runjags.object, ..., startburnin = 0,
                                           startsample = 10000, psrf.target = 1.05, max.time = Inf,
                                           raftery.options = list(), thin.sample = FALSE) {
  if (is.character(max.time)) {
    unit <- substr(sub("^[0-9. ]*", "", max.time), 1, 1)
    max.time <- as.numeric(sub("[^0-9.].*", "", max.time)) * SECONDS_PER_UNIT[[unit]]
  }
  deadline <- Sys.time() + max.time
  fit <- draw_runjags(runjags.object, startburnin, startsample, FALSE)
  if (coda::nchain(fit$mcmc) < 2) stop("autorun.jags needs n.chains of 2 or more", call. = FALSE)
  while (any(apply(convert_to_array(fit$mcmc), 3, compute_psrf)[1, ] > psrf.target)) {
    if (Sys.time() > deadline) {
      warning("max.time ran out before the chains converged", call. = FALSE)
      return(summarise_runjags(fit))
    }
    fit <- draw_runjags(fit, 0, startsample, FALSE)
  }
  if (is.list(raftery.options)) {
    lengths <- lapply(fit$mcmc, function(chain) {
      table <- do.call(coda::raftery.diag, c(list(chain), raftery.options))$resmatrix
      if (is.matrix(table)) table[, "N"]
    })
    total <- max(0, unlist(lengths), na.rm = TRUE)
    missing_count <- ceiling(total / length(lengths) / fit$thin) - fit$sample
    if (missing_count > 0) fit <- draw_runjags(fit, 0, missing_count, TRUE)
  }
  if (!isFALSE(thin.sample)) {
    count <- if (isTRUE(thin.sample)) startsample else thin.sample
    fit$mcmc <- combine_mcmc(fit$mcmc, return.samples = count, collapse.chains = FALSE)
  }
  summarise_runjags(fit)
}

# `vars` selects the variables whose names contain any of them.
select_variables <- function(draws, vars) {
  if (is_unset(vars)) return(draws)
  matches <- lapply(vars, grep, coda::varnames(draws), fixed = TRUE)
  draws[, unique(unlist(matches)), drop = FALSE]
}

summarise_runjags <- function(fit, vars = NA) {
  if (is_unset(vars) && identical(fit[["summarised"]], fit$end.state)) return(fit)
  draws <- select_variables(fit$mcmc, vars)
  sims <- convert_to_array(draws)
  pooled <- pool_chains(sims)
  table <- summarise_array(sims, use_logs = FALSE)
  interval <- coda::HPDinterval(coda::mcmc(pooled))
  size <- coda::effectiveSize(draws)
  psrf <- if (ncol(sims) > 1) get_column(table, "Rhat") else NA
  fit$HPD <- fit$hpd <- cbind(
    Lower95 = get_column(interval, 1), Median = table[, "50%"], Upper95 = interval[, 2]
  )
  fit$summaries <- cbind(
    fit$hpd, Mean = table[, "mean"], SD = table[, "sd"],
    Mode = apply(pooled, 2, function(x) {
      if (all(x == round(x))) as.numeric(names(which.max(table(x)))) else NA
    }),
    MCerr = table[, "sd"] / sqrt(size), "MC%ofSD" = round(100 / sqrt(size), 1), SSeff = round(size),
    AC.10 = apply(sims, 3, function(x) {
      mean(apply(x, 2, function(chain) stats::acf(chain, 10, plot = FALSE)$acf[11]))
    }),
    psrf = psrf
  )
  colnames(fit$summaries)[colnames(fit$summaries) == "AC.10"] <- paste0("AC.", 10 * fit$thin)
  fit$summary <- list(
    statistics = cbind(
      Mean = get_column(table, "mean"), SD = table[, "sd"],
      "Naive SE" = table[, "sd"] / sqrt(nrow(pooled)), "Time-series SE" = fit$summaries[, "MCerr"]
    ),
    quantiles = table[, paste0(100 * QUANTILE_LEVELS, "%"), drop = FALSE]
  )
  fit$psrf <- list(psrf = cbind("Point est." = psrf))
  fit$summarised <- if (is_unset(vars)) fit$end.state
  fit
}

# Joins fits, mcmc.lists or mcmc objects end to end and, if `collapse.chains`, their chains too.
combine_mcmc <- function(mcmc.objects = list(), thin = 1, return.samples = NA,
                         collapse.chains = length(mcmc.objects) == 1, vars = NA, ...) {
  if (inherits(mcmc.objects, c("runjags", "mcmc.list", "mcmc"))) mcmc.objects <- list(mcmc.objects)
  parts <- lapply(mcmc.objects, function(x) select_variables(coda::as.mcmc.list(x), vars))
  chains <- do.call(Map, c(list(function(...) do.call(rbind, lapply(list(...), as.matrix))), parts))
  if (collapse.chains) chains <- list(do.call(rbind, chains))
  count <- nrow(chains[[1]])
  if (!is.na(return.samples)) thin <- max(1, count %/% return.samples)
  rows <- utils::head(seq(1, count, thin), min(return.samples, count, na.rm = TRUE))
  chains <- lapply(chains, function(chain) {
    interval <- thin * coda::thin(parts[[1]])
    coda::mcmc(chain[rows, , drop = FALSE], stats::start(parts[[1]]), thin = interval)
  })
  if (collapse.chains) chains[[1]] else coda::mcmc.list(chains)
}
