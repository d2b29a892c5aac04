# Repeats a scedbridge run in rjags, from the files beside this script. It needs rjags and coda.
#
#   Rscript reproduce.R              prints the summary and says whether the draws are identical
#   Rscript reproduce.R draws.rds    also saves the mcmc.list
#   source("reproduce.R")            leaves the mcmc.list in `draws`

# A run directory is untrusted, so everything in it is validated before it reaches JAGS.
# A module is a shared library: any other name could load arbitrary code.
JAGS_MODULES <- c("basemod", "bugs", "dic", "glm", "lecuyer", "mix", "msm")
RNG_STATE_LENGTHS <- c(
  "base::Wichmann-Hill" = 3, "base::Marsaglia-Multicarry" = 2, "base::Super-Duper" = 2,
  "base::Mersenne-Twister" = 625, "lecuyer::RngStream" = 6
)
RNG_NAMES <- names(RNG_STATE_LENGTHS)
LENGTH_LIMITS <- list(
  chains = c(1, 64), adapt = c(0, 1e9), burn_in = c(0, 1e9), thin = c(1, 1e6), samples = c(1, 1e8)
)
NODE_PATTERN <- "^[A-Za-z][A-Za-z0-9._]*$"
MONITORS_PATTERN <- "^([A-Za-z][A-Za-z0-9._]*:[a-z]+ ?)*$"
MAX_FILE_BYTES <- 1e9

stop_invalid <- function(path, ...) {
  stop(path, ": ", ..., ". Copy the whole run directory again, or repeat the run.", call. = FALSE)
}

# Returns the path of `file`, a regular file within `directory`. Pipes and devices have size 0.
locate_file <- function(directory, file) {
  path <- file.path(directory, file)
  if (!file.exists(path) || dir.exists(path)) stop_invalid(path, "the file is missing")
  root <- sub("/?$", "/", normalizePath(directory, "/"))
  if (!startsWith(normalizePath(path, "/"), root)) {
    stop_invalid(path, "it is a symbolic link that leaves the directory; cp -RL copies its target")
  }
  if (file.size(path) > MAX_FILE_BYTES) stop_invalid(path, "it is larger than 1 GB")
  path
}

is_call_to <- function(expression, name) {
  is.call(expression) && identical(expression[[1]], as.name(name))
}

# Evaluates a literal vector, or structure(VECTOR, .Dim = VECTOR). Only c() and minus can run.
evaluate_literal <- function(expression) {
  if (is_call_to(expression, "structure")) {
    if (length(expression) != 3 || !isTRUE(names(expression)[3] %in% c(".Dim", "dim"))) {
      stop("structure() may set only .Dim")
    }
    return(`dim<-`(evaluate_literal(expression[[2]]), evaluate_literal(expression[[3]])))
  }
  value <- eval(expression, list2env(mget(c("c", "-"), baseenv()), parent = emptyenv()))
  if (!typeof(value) %in% c("NULL", "logical", "integer", "double", "character")) {
    stop("a value is neither numbers nor text")
  }
  unname(value)
}

# Reads a file of `name <- literal` statements into a list.
read_values <- function(directory, file) {
  path <- locate_file(directory, file)
  values <- new.env(parent = emptyenv())
  if (file.size(path) > 0) {
    connection <- file(path, "rt", raw = TRUE) # raw: a compressed file is not expanded.
    on.exit(close(connection))
    tryCatch(
      for (statement in parse(connection, keep.source = FALSE)) {
        if (!is_call_to(statement, "<-") || is.call(statement[[2]])) {
          stop("only `name <- value` is allowed, not ", strtrim(deparse(statement, nlines = 1), 60))
        }
        values[[as.character(statement[[2]])]] <- evaluate_literal(statement[[3]])
      },
      error = function(e) stop_invalid(path, conditionMessage(e))
    )
  }
  as.list(values, all.names = TRUE)
}

is_whole_number <- function(value, limits) {
  is.numeric(value) && length(value) == 1 &&
    isTRUE(value >= limits[1] && value <= limits[2] && value == round(value))
}

# Stops unless `values[[name]]` is absent or is text for which `is_allowed` holds.
check_text <- function(path, values, name, expected, is_allowed) {
  text <- values[[name]]
  invalid <- if (is.character(text)) text[is.na(text) | !is_allowed(text)] else text
  if (length(invalid)) {
    first <- strtrim(deparse(invalid[1]), 100)
    stop_invalid(path, name, " contains ", first, "; expected ", expected)
  }
}

read_settings <- function(directory) {
  path <- file.path(directory, "settings.R")
  settings <- read_values(directory, "settings.R")
  for (name in names(LENGTH_LIMITS)) {
    limits <- LENGTH_LIMITS[[name]]
    if (!is_whole_number(settings[[name]], limits)) {
      stop_invalid(path, name, " must be a whole number from ", limits[1], " to ", limits[2])
    }
  }
  check_text(path, settings, "modules", toString(JAGS_MODULES), function(x) x %in% JAGS_MODULES)
  check_text(path, settings, "monitors", "a node name", function(x) grepl(NODE_PATTERN, x))
  check_text(path, settings, "elements", "an element name", nzchar)
  is_distinct <- function(x) nzchar(x) & !duplicated(x)
  check_text(path, settings, "parameters", "distinct names", is_distinct)
  if (!length(settings[["monitors"]]) || !length(settings[["elements"]]) ||
    length(settings[["elements"]]) != length(settings[["parameters"]])) {
    stop_invalid(path, "it must list monitors, and as many parameters as elements")
  }
  settings$steps <- read_steps(path, settings)
  settings
}

# Returns what a script did with each of its models before the saved draws, one row a step.
# A run that no script made has no steps, and `adapt` and `burn_in` apply instead.
read_steps <- function(path, settings) {
  limits <- list(
    step_model = c(1, settings$chains), step_iterations = c(0, 1e9), step_is_adapting = c(0, 1),
    step_thin = LENGTH_LIMITS$thin
  )
  count <- length(settings[["step_monitors"]])
  check_text(path, settings, "step_monitors", "node:type", function(x) grepl(MONITORS_PATTERN, x))
  for (name in names(limits)) {
    values <- settings[[name]]
    if (length(values) != count || !all(vapply(values, is_whole_number, NA, limits[[name]]))) {
      stop_invalid(path, name, " must be ", count, " whole numbers from ", limits[[name]][1],
                   " to ", limits[[name]][2])
    }
  }
  if (count) as.data.frame(settings[c(names(limits), "step_monitors")])
}

is_rng_state <- function(state, name) {
  is.numeric(state) && isTRUE(length(state) == RNG_STATE_LENGTHS[name]) &&
    all(vapply(state, is_whole_number, NA, c(-2^31, 2^31))) &&
    (name != "base::Mersenne-Twister" || state[1] %in% 0:624) # An index into the other integers.
}

# Reads data or initial values. Only the latter may set the random number generator.
read_nodes <- function(directory, file, allow_rng = FALSE) {
  path <- file.path(directory, file)
  values <- read_values(directory, file)
  check_text(path, values, ".RNG.name", toString(RNG_NAMES), function(x) x %in% RNG_NAMES)
  seed <- values[[".RNG.seed"]]
  if (!is.null(seed) && !is_whole_number(seed, c(0, 2^32 - 1))) {
    stop_invalid(path, ".RNG.seed must be a whole number from 0 to ", 2^32 - 1)
  }
  state <- values[[".RNG.state"]]
  if (!is.null(state) && !is_rng_state(state, values[[".RNG.name"]])) {
    stop_invalid(path, ".RNG.state is not a state of the generator in .RNG.name")
  }
  for (name in setdiff(names(values), if (allow_rng) c(".RNG.name", ".RNG.seed", ".RNG.state"))) {
    if (!grepl(NODE_PATTERN, name) || is.character(values[[name]])) {
      stop_invalid(path, strtrim(deparse(name), 100), " is not a node with numeric values")
    }
  }
  values
}

# Each chain is a model of its own, as in scedbridge. In a model with several chains, conjugate
# samplers compute a linear predictor's slopes from the first, which changes the others' rounding.
start_chain <- function(inits, model_path, data, settings) {
  model <- rjags::jags.model(model_path, data, inits, n.adapt = 0, quiet = TRUE)
  rjags::adapt(model, settings$adapt, end.adaptation = TRUE, progress.bar = "none")
  if (settings$burn_in > 0) stats::update(model, settings$burn_in, progress.bar = "none")
  model
}

# A script's chains share a model as they did in the script. `inits` has an element for each.
start_script_model <- function(inits, steps, model_path, data) {
  model <- rjags::jags.model(model_path, data, inits, length(inits), n.adapt = 0, quiet = TRUE)
  for (step in split(steps, seq_len(nrow(steps)))) {
    if (!step$step_is_adapting) rjags::adapt(model, 0, end.adaptation = TRUE)
    monitors <- matrix(strsplit(step$step_monitors, "[ :]")[[1]], nrow = 2)
    if (ncol(monitors)) {
      suppressWarnings(rjags::jags.samples(
        model, monitors[1, ], step$step_iterations, step$step_thin, monitors[2, ],
        progress.bar = "none"
      ))
    } else if (step$step_iterations > 0) {
      stats::update(model, step$step_iterations, progress.bar = "none")
    }
  }
  model
}

draw_chains <- function(model, samples, settings) {
  draws <- rjags::coda.samples(
    model, settings$monitors, samples * settings$thin, settings$thin,
    na.rm = FALSE, progress.bar = "none"
  )
  lapply(draws, function(chain) {
    `colnames<-`(chain[, settings$elements, drop = FALSE], settings$parameters)
  })
}

# Returns a function that gives the next draws after burn-in, under scedbridge's names.
start_chains <- function(directory, settings) {
  model_path <- locate_file(directory, "model.jags")
  if (file.size(model_path) == 0) stop_invalid(model_path, "it is empty or not a regular file")
  data <- read_nodes(directory, "data.R")
  inits <- lapply(sprintf("inits%d.R", seq_len(settings$chains)), function(file) {
    read_nodes(directory, file, allow_rng = TRUE)
  })
  loadNamespace("rjags")
  # Unlike `$`, `[[` never matches a longer name, which read_settings would not have checked.
  for (module in settings[["modules"]]) rjags::load.module(module, quiet = TRUE)
  factories <- as.character(rjags::list.factories("sampler")$factory)
  check_text(
    file.path(directory, "settings.R"), settings, "disabled_factories", toString(factories),
    function(x) x %in% factories
  )
  # The state of a factory is global to the R session, and matters only to jags.model.
  disabled <- settings[["disabled_factories"]]
  for (name in disabled) rjags::set.factory(name, "sampler", FALSE)
  on.exit(for (name in disabled) rjags::set.factory(name, "sampler", TRUE))
  models <- if (is.null(settings[["steps"]])) {
    lapply(inits, start_chain, model_path, data, settings)
  } else {
    steps <- split(settings[["steps"]], settings[["steps"]]$step_model)
    groups <- unname(split(inits, ceiling(seq_along(inits) * length(steps) / length(inits))))
    Map(start_script_model, groups, steps, MoreArgs = list(model_path, data))
  }
  function(samples) coda::mcmc.list(do.call(c, lapply(models, draw_chains, samples, settings)))
}

compute_checksum <- function(draws) {
  path <- tempfile()
  on.exit(unlink(path))
  output <- file(path, "wb")
  for (chain in draws) {
    writeBin(replace(as.vector(chain), is.na(chain), 0), output, endian = "little")
  }
  close(output)
  unname(tools::md5sum(path))
}

reproduce_run <- function(directory, output_path = character()) {
  settings <- read_settings(directory)
  draws <- start_chains(directory, settings)(settings$samples)
  if (length(output_path)) saveRDS(draws, output_path[1])
  summarise_column <- function(x) {
    c(mean = mean(x), sd = stats::sd(x), stats::quantile(x, c(0.025, 0.5, 0.975), na.rm = TRUE))
  }
  table <- t(apply(as.matrix(draws), 2, summarise_column))
  print(table, digits = 4)
  # The means of diverged chains differ by Monte Carlo error, a million times this tolerance.
  tolerance <- 1e-8 * table[, "sd"] + 1e-14 * abs(table[, "mean"])
  is_close <- abs(table[, "mean"] - settings$means) <= tolerance
  if (settings$convergence != "converged") cat("\nThe saved run has not converged.\n")
  if (is.null(settings$checksum)) {
    cat("\nThe saved run is from the native engine: expect agreement within Monte Carlo error.\n")
  } else if (compute_checksum(draws) == settings$checksum) {
    cat("\nThe draws are identical to the saved run's, to the last digit.\n")
  } else if (any(is_close, na.rm = TRUE) && all(is_close, na.rm = TRUE)) {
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
    source_paths <- unlist(lapply(sys.frames(), function(frame) frame$ofile))
    if (length(source_paths)) {
      path <- source_paths[length(source_paths)]
      # After source(chdir = TRUE), a relative path is no longer valid.
      reproduce_run(if (file.exists(path)) dirname(path) else ".")
    } else {
      # Rscript passes a space in the script's path as ~+~.
      path <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
      reproduce_run(dirname(c(gsub("~+~", " ", path, fixed = TRUE), ".")[1]), commandArgs(TRUE))
    }
  })
}
