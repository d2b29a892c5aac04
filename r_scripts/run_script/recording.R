# Records what a script does with each model of rjags, on which R2jags, jagsUI and runjags build.
#
# A model's record is kept in its closure, so that it travels with the model between processes.
# It holds the id of the model's description and the steps run since. Each step is announced before
# R runs it, so that Python repeats it at the same time.

WRAPPER_FUNCTIONS <- list(
  R2jags = c("jags", "jags.parallel", "autojags", "update.rjags"),
  jagsUI = c("jags", "jagsUI", "jags.basic", "autojags", "update.jagsUI", "update.jagsUIbasic"),
  runjags = c(outer(c("run", "autorun", "extend", "autoextend"), c(".jags", ".JAGS"), paste0))
)
# An environment variable, which the workers that a wrapper starts inherit.
SCOPE_VARIABLE <- "SCEDBRIDGE_WRAPPER_CALL"
MIN_ANNOUNCED_ITERATIONS <- 100
DATA_BLOCK_PATTERN <- "\\bdata\\s*(\\{(?:[^{}]++|(?1))*\\})"

get_record <- function(model) environment(model$ptr)$.scedbridge_record

set_record <- function(model, record) assign(".scedbridge_record", record, environment(model$ptr))

is_adapting <- function(model) .Call("is_adapting", model$ptr(), PACKAGE = "rjags")

# Saves what JAGS compiled, and returns its id. `inits` has an element for each chain.
describe_model <- function(model, inits) {
  code <- paste(model$model(), collapse = "\n")
  data <- environment(model$ptr)$data
  bare_code <- gsub("#[^\n]*|(?s)/\\*.*?\\*/", "", code, perl = TRUE, useBytes = TRUE)
  block <- regexpr(DATA_BLOCK_PATTERN, bare_code, perl = TRUE)
  if (any(grepl("~", regmatches(bare_code, block)))) {
    # JAGS draws such data with no seed, so they are recorded in place of the block.
    regmatches(bare_code, block) <- ""
    code <- bare_code
    data <- model$data()
  }
  chains <- Map(inits, model$state(internal = TRUE), f = function(values, chain_state) {
    if (!any(c(".RNG.seed", ".RNG.state") %in% names(values))) {
      values[c(".RNG.name", ".RNG.state")] <- chain_state[c(".RNG.name", ".RNG.state")]
    }
    is_used <- names(values) %in% c(environment(model$ptr)$varnames, ".RNG.seed", ".RNG.state")
    list(rng_name = values[[".RNG.name"]], values = convert_arrays(values[is_used]))
  })
  factories <- rjags::list.factories("sampler")
  save_payload(list(
    code = code, data = convert_arrays(data), chains = unname(chains),
    modules = setdiff(rjags::list.modules(), c("basemod", "bugs")),
    disabled_factories = as.character(factories$factory[!factories$status])
  ))
}

create_step <- function(iterations, is_adapting, names = character(), types = names, thin = 1) {
  list(
    iterations = iterations, is_adapting = is_adapting, names = names, types = types, thin = thin
  )
}

# Returns the record of `model`, which starts anew if the model is new or was recompiled.
observe_model <- function(model) {
  record <- get_record(model)
  iteration <- model$iter()
  if (is.null(record) || !identical(record$pointer, model$ptr())) {
    inits <- model$state(internal = TRUE)
    if (isTRUE(state$is_compiling)) {
      given <- environment(model$ptr)$init.values
      inits <- lapply(seq_along(inits), function(k) as.list(given[k][[1]]))
    } else if (iteration > 0 && !is.null(record)) {
      inits <- record$state # recompile has adapted since it restored this state.
    }
    record <- list(id = describe_model(model, inits), pointer = model$ptr(), iteration = 0)
  }
  if (iteration > record$iteration) {
    step <- create_step(iteration - record$iteration, is_adapting(model))
    record$steps <- c(record$steps, list(step))
  }
  record$iteration <- iteration
  record$state <- model$state(internal = TRUE)
  set_record(model, record)
  record
}

# Returns the value of `run`, a promise that takes `model` through `step`, and records the step.
record_step <- function(model, step, run) {
  record <- observe_model(model)
  if (step$iterations >= MIN_ANNOUNCED_ITERATIONS) {
    send_event("advance", model = record$id, steps = c(record$steps, list(step)))
  }
  state$is_stepping <- TRUE
  on.exit(state$is_stepping <- FALSE)
  result <- run
  step$iterations <- model$iter() - record$iteration
  if ("trace" %in% step$types) {
    traces <- if (inherits(result[[1]], "mcarray")) result else result$trace
    traces <- Filter(function(x) attr(x, "type") == "trace" && length(dim(x)) > 2, traces)
    if (length(traces)) step$draws <- save_payload(convert_arrays(traces))
    step$scope <- Sys.getenv(SCOPE_VARIABLE)
  }
  record$steps <- c(record$steps, list(step))
  record$iteration <- model$iter()
  record$state <- model$state(internal = TRUE)
  set_record(model, record)
  result
}

is_count <- function(value) is.numeric(value) && length(value) == 1 && isTRUE(value >= 1)

# Reports a call whose draws are those of the steps `first` to `last` in each of `records`.
send_call <- function(name, records, firsts, lasts, notes = character()) {
  parts <- Map(records, firsts, lasts, f = function(record, first, last) {
    list(model = record$id, steps = record$steps[seq_len(last)], count = last - first + 1)
  })
  send_event("call", name = name, line = get_script_line(), parts = unname(parts), notes = notes)
}

intercept_rjags <- function(...) {
  replace_function("rjags", "jags.model", function(jags.model) {
    function(file, data = NULL, inits, n.chains = 1, n.adapt = 1000, quiet = FALSE) {
      if (missing(inits)) inits <- NULL
      if (missing(data)) data <- NULL
      file <- resolve_file(file)
      list(data, inits) # Evaluated first, because they may come from another model.
      state$is_compiling <- TRUE
      on.exit(state$is_compiling <- FALSE)
      model <- jags.model(file, data, inits, n.chains, n.adapt, quiet)
      observe_model(model)
      model
    }
  })
  replace_function("rjags", "update.jags", function(update) {
    function(object, n.iter = 1, ...) {
      if (isTRUE(state$is_stepping) || !is_count(n.iter)) return(update(object, n.iter, ...))
      step <- create_step(floor(n.iter), is_adapting(object))
      invisible(record_step(object, step, update(object, n.iter, ...)))
    }
  })
  replace_function("rjags", "dic.samples", function(dic.samples) {
    function(model, n.iter, thin = 1, type = "pD", ...) {
      step <- create_step(floor(n.iter), FALSE, c("deviance", type), c("mean", "mean"), thin)
      record_step(model, step, dic.samples(model, n.iter, thin, type, ...))
    }
  })
  replace_function("rjags", "jags.samples", intercept_jags_samples)
}

intercept_jags_samples <- function(jags.samples) {
  function(model, variable.names, n.iter, thin = 1, type = "trace", ...) {
    if (!(inherits(model, "jags") && is.character(variable.names) && is_count(n.iter) &&
      is_count(thin))) {
      return(jags.samples(model, variable.names, n.iter, thin, type, ...)) # It reports the fault.
    }
    count <- max(length(variable.names), length(type))
    step <- create_step(
      floor(n.iter - n.iter %% thin), FALSE, rep_len(variable.names, count), rep_len(type, count),
      floor(thin)
    )
    result <- record_step(model, step, jags.samples(model, variable.names, n.iter, thin, type, ...))
    state$sampled_model <- model
    record <- get_record(model)
    last <- length(record$steps)
    if (!nzchar(Sys.getenv(SCOPE_VARIABLE)) && !is.null(record$steps[[last]]$draws)) {
      is_coda <- identical(sys.function(sys.parent()), rjags::coda.samples)
      name <- if (is_coda) "rjags::coda.samples" else "rjags::jags.samples"
      send_call(name, list(record), last, last)
    }
    result
  }
}

# Returns the first and last of consecutive steps that hold `draw_count` draws and end in `scope`.
# If none do, it returns the longest step in `scope`, with the attribute `is_partial`.
select_steps <- function(steps, scope, draw_count) {
  counts <- vapply(steps, function(step) {
    if (is.null(step$draws)) 0 else step$iterations %/% step$thin
  }, 0)
  is_in_scope <- vapply(steps, function(step) identical(step$scope, scope), NA)
  for (last in rev(which(counts > 0 & is_in_scope))) {
    first <- last
    while (sum(counts[first:last]) < draw_count && first > 1 && counts[first - 1] > 0 &&
      identical(steps[[first - 1]][c("names", "thin")], steps[[last]][c("names", "thin")])) {
      first <- first - 1
    }
    if (sum(counts[first:last]) == draw_count) return(c(first, last))
  }
  structure(rep(which.max(counts * is_in_scope), 2), is_partial = TRUE)
}

count_returned_draws <- function(result) {
  if (inherits(result, "rjags")) return(result$BUGSoutput$n.keep)
  if (coda::is.mcmc.list(result)) return(coda::niter(result))
  coda::niter(result[[if (inherits(result, "runjags")) "mcmc" else "samples"]])
}

# Returns the value of the promise `run`, and reports all the sampling in it as one call.
record_wrapper_call <- function(name, run) {
  if (nzchar(Sys.getenv(SCOPE_VARIABLE))) return(run)
  scope <- create_id()
  do.call(Sys.setenv, stats::setNames(list(scope), SCOPE_VARIABLE))
  on.exit(Sys.unsetenv(SCOPE_VARIABLE))
  state$sampled_model <- NULL
  result <- run
  # The chains of a parallel call come back as a list of models.
  models <- if (is.null(state$sampled_model)) result[["model"]] else list(state$sampled_model)
  records <- if (is.list(models)) lapply(models, get_record)
  if (!length(records) || !all(lengths(records))) {
    send_note(name, " at line ", get_script_line(), " could not be recorded, so it has no row.")
    return(result)
  }
  ranges <- lapply(records, function(record) {
    select_steps(record$steps, scope, count_returned_draws(result))
  })
  notes <- if (isTRUE(attr(ranges[[1]], "is_partial"))) {
    paste(name, "combined or thinned its rounds of sampling. These draws are its longest round.")
  }
  send_call(name, records, sapply(ranges, `[`, 1), sapply(ranges, `[`, 2), notes)
  result
}

# runjags' other methods sample in programs of their own, where nothing can be recorded.
force_rjags_method <- function(original, call, caller) {
  call <- match.call(original, call, envir = caller)
  method <- eval(call[["method"]], caller)
  if (is_text(method) && startsWith(tolower(method), "b")) return(call) # Returns no draws.
  if (!is.null(method) && !identical(method, "rjags")) {
    send_note("runjags ran with method = \"rjags\", so that its sampling could be recorded.")
  }
  call$method <- "rjags"
  call[!names(call) %in% c("n.sims", "cl")]
}

intercept_wrapper <- function(package, ...) {
  is_installed <- !package %in% list_stand_ins()
  for (name in WRAPPER_FUNCTIONS[[package]]) {
    replace_function(package, name, function(original) {
      label <- paste0(package, "::", sub("^update[.].*", "update", name))
      if (startsWith(name, "update.")) {
        return(function(object, ...) record_wrapper_call(label, original(object, ...)))
      }
      # Evaluated in the caller's frame, where the wrappers look up data by name.
      wrapper <- function() {
        call <- sys.call()
        caller <- parent.frame()
        if (package == "runjags" && is_installed) call <- force_rjags_method(original, call, caller)
        call[[1]] <- original
        record_wrapper_call(label, eval(call, caller))
      }
      formals(wrapper) <- formals(original) # runjags inspects its own.
      wrapper
    })
  }
}
