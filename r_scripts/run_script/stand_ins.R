# Stand-ins for the wrappers that are not installed. Each is a package in a temporary library, last
# on R's search path, so that library(), require() and `::` find it. They sample through rjags.

STAND_IN_LIBRARY <- file.path(SPOOL_DIRECTORY, "library")
MAX_PLOTTED_ELEMENTS <- 40

list_stand_ins <- function() list.files(STAND_IN_LIBRARY)

stop_needing_package <- function(package, feature) {
  stop(feature, " needs the package ", package, call. = FALSE)
}

# The stand-in for `package`: its exported `functions`, S3 `methods`, the packages that it
# attaches, and the exports of the real package that it lacks.
describe_stand_in <- function(package) {
  bugs_methods <- list(
    print.bugs = print_bugs, plot.bugs = plot_bugs, as.mcmc.list.bugs = convert_bugs_to_mcmc_list
  )
  describe_bugs_package <- function(run, index_name, depends) {
    functions <- list(
      bugs = run, write.model = write_model, as.bugs.array = as_bugs_array,
      attach.all = attach_all, attach.bugs = attach_bugs, bugs.data = write_bugs_data,
      detach.all = function(name = "attach.all") detach(name, character.only = TRUE),
      detach.bugs = function() detach("bugs.sims"),
      read.bugs = function(codafiles, ...) {
        index <- file.path(dirname(codafiles[1]), index_name)
        coda::mcmc.list(lapply(codafiles, coda::read.coda, index.file = index, ...))
      }
    )
    absent <- c("bugs.log", "bugs.inits", "monitor")
    list(functions = functions, methods = bugs_methods, depends = depends, absent = absent)
  }
  switch(package,
    R2WinBUGS = describe_bugs_package(run_winbugs, "codaIndex.txt", c("coda", "boot")),
    R2OpenBUGS = describe_bugs_package(run_openbugs, "CODAindex.txt", character()),
    R2jags = list(
      functions = list(
        jags = run_r2jags, jags.parallel = run_r2jags_parallel, autojags = extend_r2jags,
        attach.jags = function(x, ...) attach_bugs(x$BUGSoutput, ...),
        detach.jags = function() detach("bugs.sims"),
        traceplot = function(x, ...) coda::traceplot(coda::as.mcmc.list(x$BUGSoutput))
      ),
      methods = c(bugs_methods, list(
        update.rjags = update_r2jags,
        print.rjags = function(x, digits = 3, ...) print_bugs(x$BUGSoutput, digits),
        plot.rjags = function(x, ...) plot_bugs(x$BUGSoutput),
        as.mcmc.rjags = function(x, ...) convert_bugs_to_mcmc_list(x$BUGSoutput)
      )),
      depends = "rjags", absent = c("jags2", "jags2bugs", "recompile")
    ),
    jagsUI = list(
      functions = list(
        jags = run_jagsui, jagsUI = run_jagsui, autojags = run_jagsui_until_converged,
        jags.basic = function(..., save.model = FALSE) {
          fit <- run_jagsui(...)
          if (save.model) fit[c("samples", "model")] else fit$samples
        },
        traceplot = function(...) coda::traceplot(select_nodes(...)),
        densityplot = function(...) coda::densplot(select_nodes(...))
      ),
      methods = list(
        update.jagsUI = update_jagsui, plot.jagsUI = function(x, ...) plot(x$samples),
        summary.jagsUI = function(object, ...) object$summary,
        print.jagsUI = function(x, digits = 3, ...) print(round(x$summary, digits))
      ),
      absent = c("whiskerplot", "pp.check", "jags.View")
    ),
    runjags = describe_runjags()
  )
}

# Fills the `namespace` of a stand-in while R loads it.
load_stand_in <- function(package, namespace) {
  stand_in <- describe_stand_in(package)
  list2env(c(stand_in$functions, stand_in$methods), namespace)
  lapply(stand_in$absent, function(name) {
    namespace[[name]] <- function(...) stop_needing_package(package, paste0(name, "()"))
  })
  generics <- sub("[.][^.]*$", "", names(stand_in$methods))
  classes <- sub(".*[.]", "", names(stand_in$methods))
  for (k in seq_along(generics)) {
    home <- asNamespace(if (startsWith(generics[k], "as.mcmc")) "coda" else "stats")
    if (is.null(utils::getS3method(generics[k], classes[k], optional = TRUE, envir = home))) {
      registerS3method(generics[k], classes[k], stand_in$methods[[k]], home)
    }
  }
  send_note(
    package, " is not installed, so its calls ran from their arguments. Only these of its ",
    "functions were available: ", toString(names(stand_in$functions)), "."
  )
}

# Writes the least that R accepts as an installed package.
write_stand_in <- function(package) {
  stand_in <- describe_stand_in(package)
  path <- file.path(STAND_IN_LIBRARY, package)
  for (name in c("R", "Meta")) dir.create(file.path(path, name), recursive = TRUE)
  fields <- c(Package = package, Version = "99.0", Built = sprintf("R %s; ; ; unix", getRversion()))
  write.dcf(t(fields), file.path(path, "DESCRIPTION"))
  metadata <- list(
    DESCRIPTION = fields, Built = list(R = getRversion(), Platform = "", OStype = "unix"),
    Depends = sapply(stand_in$depends, function(name) list(name = name), simplify = FALSE)
  )
  class(metadata) <- "packageDescription2"
  saveRDS(metadata, file.path(path, "Meta", "package.rds"))
  # R2OpenBUGS ships the same example as R2WinBUGS.
  examples <- system.file(c("data", "model"), package = "R2WinBUGS")
  if (package == "R2OpenBUGS" && all(nzchar(examples))) file.symlink(examples, path)
  exports <- c(names(stand_in$functions), stand_in$absent)
  writeLines(sprintf("export(%s)", exports), file.path(path, "NAMESPACE"))
  code <- sprintf('invisible(getOption("scedbridge.host")$load_stand_in("%s", topenv()))', package)
  writeLines(code, file.path(path, "R", package))
}

register_stand_ins <- function() {
  if (dir.create(STAND_IN_LIBRARY, showWarnings = FALSE)) {
    for (package in c("R2WinBUGS", "R2OpenBUGS", names(WRAPPER_FUNCTIONS))) {
      if (!nzchar(system.file(package = package))) write_stand_in(package)
    }
  }
  .libPaths(c(.libPaths(), STAND_IN_LIBRARY))
}

# R2WinBUGS and R2OpenBUGS ------------------------------------------------------------------------

print_bugs <- function(x, digits.summary = 1, ...) {
  cat(sprintf("Inference for Bugs model at \"%s\",\n", toString(x$model.file)))
  cat(sprintf(
    " %d chains, each with %.0f iterations (first %.0f discarded); n.sims = %d\n",
    x$n.chains, x$n.iter, x$n.burnin, x$n.sims
  ))
  print(round(x$summary, digits.summary), ...)
  if (x$isDIC) cat(sprintf("\npD = var(deviance) / 2 = %.1f, DIC = %.1f\n", x$pD, x$DIC))
  invisible(x)
}

plot_bugs <- function(x, ...) {
  rows <- utils::head(which(rownames(x$summary) != "deviance"), MAX_PLOTTED_ELEMENTS)
  table <- x$summary[rev(rows), , drop = FALSE]
  graphics::dotchart(
    get_column(table, "50%"), xlim = range(table[, c("2.5%", "97.5%")]),
    xlab = "Median and 95% interval"
  )
  graphics::segments(table[, "2.5%"], seq_len(nrow(table)), table[, "97.5%"])
}

attach_all <- function(x, overwrite = NA, name = "attach.all") {
  if (isTRUE(overwrite)) rm(list = intersect(names(x), ls(globalenv())), envir = globalenv())
  attach(x, name = name)
}

attach_bugs <- function(x, overwrite = NA) {
  if ("bugs.sims" %in% search()) detach("bugs.sims")
  attach_all(c(x$sims.list, list(n.sims = x$n.sims)), overwrite, "bugs.sims")
}

write_bugs_data <- function(data, dir = getwd(), digits = 5, data.file = "data.txt") {
  data <- resolve_data(data, parent.frame())
  entries <- vapply(convert_arrays(data), FUN.VALUE = "", function(x) {
    if (length(dim(x)) < 2) return(sprintf(if (length(x) > 1) "c(%s)" else "%s", toString(x)))
    sprintf("structure(.Data = c(%s), .Dim = c(%s))", toString(aperm(x)), toString(dim(x)))
  })
  text <- paste0("list(", paste(names(entries), "=", entries, collapse = ",\n"), ")")
  writeLines(text, file.path(dir, data.file))
  data.file
}

# R2jags ------------------------------------------------------------------------------------------

compile_model <- function(model, data, inits, modules, quiet = FALSE) {
  for (name in modules) rjags::load.module(name, quiet = TRUE)
  if (is.function(model)) write_model(model, model <- tempfile("model"))
  rjags::jags.model(model, data, if (any(lengths(inits))) inits, length(inits), 0, quiet)
}

burn_in_model <- function(model, adapt, burn_in) {
  rjags::adapt(model, adapt, end.adaptation = TRUE)
  if (burn_in >= 1) stats::update(model, burn_in)
}

# As in R2jags 0.8, each chain's seed is drawn from R's generator after its initial values.
run_r2jags <- function(data, inits, parameters.to.save, model.file = "model.bug", n.chains = 3,
                       n.iter = 2000, n.burnin = floor(n.iter / 2),
                       n.thin = max(1, floor((n.iter - n.burnin) / 1000)), DIC = TRUE,
                       n.adapt = 100, working.directory = NULL, RNGname = "Wichmann-Hill",
                       jags.module = c("glm", "dic"), quiet = FALSE, ...) {
  if (missing(inits)) inits <- NULL
  data <- resolve_data(data, parent.frame())
  if (is.character(model.file)) {
    model.file <- locate_input(model.file, resolve_directory(working.directory))
  }
  chains <- lapply(seq_len(n.chains), function(k) {
    values <- if (!is.function(inits)) resolve_inits(inits, n.chains)[[k]] else
      if ("chain" %in% names(formals(inits))) inits(chain = k) else inits()
    seed <- stats::runif(1, 0, 2^31)
    utils::modifyList(values, list(.RNG.name = paste0("base::", RNGname[1]), .RNG.seed = seed))
  })
  model <- compile_model(model.file, data, chains, c(if (DIC) "dic", jags.module), quiet)
  burn_in_model(model, n.adapt, max(n.burnin, n.iter / 2))
  fit <- list(
    model = model, parameters.to.save = c(parameters.to.save, if (DIC) "deviance"),
    model.file = if (is.character(model.file)) model.file, n.iter = n.burnin, DIC = DIC
  )
  update_r2jags(structure(fit, class = "rjags"), n.iter - n.burnin, n.thin)
}

run_r2jags_parallel <- function(data, ..., n.chains = 2) {
  run_r2jags(resolve_data(data, parent.frame()), ..., n.chains = n.chains)
}

update_r2jags <- function(object, n.iter = 1000, n.thin = 1, ...) {
  draws <- rjags::coda.samples(object$model, object$parameters.to.save, n.iter, n.thin)
  fit <- as_bugs_array(
    convert_to_array(draws), object$model.file, "jags", object$DIC,
    n.iter = object$n.iter + n.iter, n.burnin = object$n.iter, n.thin = n.thin
  )
  # R2jags gives a scalar's draws one column, and its statistics one dimension.
  fit$sims.list <- lapply(fit$sims.list, function(x) if (is.array(x)) x else as.matrix(x))
  for (name in c("mean", "sd", "median")) fit[[name]] <- lapply(fit[[name]], as.array)
  object$BUGSoutput <- fit
  object$n.iter <- object$n.iter + n.iter
  object
}

extend_r2jags <- function(object, n.iter = 1000, n.thin = 1, Rhat = 1.1, n.update = 2, ...) {
  for (round in seq_len(n.update)) {
    object <- update_r2jags(object, n.iter, n.thin)
    if (all(object$BUGSoutput$summary[, "Rhat"] <= Rhat)) break
  }
  object
}

# jagsUI ------------------------------------------------------------------------------------------

select_nodes <- function(x, parameters = NULL, ...) {
  elements <- coda::varnames(x$samples)
  is_named <- elements %in% parameters | get_node_names(elements) %in% parameters
  x$samples[, is.null(parameters) | is_named, drop = FALSE]
}

# Returns the mcmc.list `draws` with its columns in the order of `monitors`.
sort_by_monitors <- function(draws, monitors) {
  ranks <- match(get_node_names(coda::varnames(draws)), get_node_names(monitors))
  draws[, order(ranks), drop = FALSE]
}

# As in jagsUI 1.6, the seeds are drawn from R's generator unless the initial values have them.
run_jagsui <- function(data, inits = NULL, parameters.to.save, model.file, n.chains, n.adapt = NULL,
                       n.iter, n.burnin = 0, n.thin = 1, modules = "glm", factories = NULL,
                       parallel = FALSE, n.cores = NULL, DIC = TRUE, store.data = FALSE,
                       codaOnly = FALSE, seed = NULL, bugs.format = FALSE, verbose = TRUE) {
  if (!is.null(seed)) set.seed(seed)
  data <- resolve_data(data, parent.frame())
  inits <- resolve_inits(inits, n.chains)
  if (!all(c(".RNG.name", ".RNG.seed") %in% names(inits[[1]]))) {
    inits <- Map(inits, floor(stats::runif(n.chains, 1, 1e5)), f = function(values, chain_seed) {
      utils::modifyList(values, list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = chain_seed))
    })
  }
  for (name in setdiff(rjags::list.modules(), c("basemod", "bugs", modules))) {
    rjags::unload.module(name, quiet = TRUE)
  }
  set_factories(factories, modules)
  model <- compile_model(model.file, data, inits, c(modules, if (DIC) "dic"), !verbose)
  # By default it adapts in rounds of 100 iterations, until JAGS is satisfied.
  if (is.null(n.adapt)) for (round in 1:100) if (rjags::adapt(model, 100)) break
  burn_in_model(model, max(n.adapt, 1), n.burnin)
  fit <- list(
    model = model, parameters = union(parameters.to.save, if (DIC) "deviance"), parallel = parallel,
    modfile = model.file, calc.DIC = DIC, bugs.format = bugs.format, run.date = Sys.time(),
    mcmc.info = list(n.chains = n.chains, n.adapt = n.adapt, n.iter = n.burnin, n.thin = n.thin)
  )
  if (store.data) fit[c("data", "inits")] <- list(data, inits)
  update_jagsui(structure(fit, class = "jagsUI"), n.iter = n.iter - n.burnin)
}

# Applies settings such as "bugs::Conjugate sampler FALSE", after loading `modules`.
set_factories <- function(settings, modules) {
  for (name in modules) rjags::load.module(name, quiet = TRUE)
  for (words in strsplit(as.character(settings), "[ (),]+")) {
    rjags::set.factory(words[1], words[2], !toupper(words[3]) %in% c("FALSE", "OFF"))
  }
}

update_jagsui <- function(object, parameters.to.save = NULL, n.adapt = NULL, n.iter,
                          n.thin = NULL, ...) {
  if (!is.null(parameters.to.save)) {
    object$parameters <- union(parameters.to.save, if (object$calc.DIC) "deviance")
  }
  thin <- c(n.thin, object$mcmc.info$n.thin)[1]
  draws <- rjags::coda.samples(object$model, object$parameters, n.iter, thin)
  object$samples <- sort_by_monitors(draws, object$parameters)
  sims <- convert_to_array(object$samples)
  pooled <- pool_chains(sims)
  table <- summarise_array(sims, use_logs = FALSE)
  if (ncol(sims) == 1) table <- cbind(table, Rhat = NA, n.eff = NA)
  object$summary <- table <- cbind(
    table, overlap0 = table[, "2.5%"] <= 0 & table[, "97.5%"] >= 0,
    f = apply(pooled, 2, function(x) mean(if (mean(x) >= 0) x >= 0 else x < 0))
  )
  object$sims.list <- split_nodes(pooled, FALSE)
  for (name in colnames(table)) {
    object[[sub("(.*)%", "q\\1", name)]] <- split_statistic(get_column(table, name), FALSE)
  }
  object$overlap0 <- lapply(object$overlap0, `==`, 1)
  if (object$calc.DIC) {
    object$pD <- mean(apply(sims[, , "deviance", drop = FALSE], 2, stats::var)) / 2
    object$DIC <- mean(pooled[, "deviance"]) + object$pD
  }
  burn_in <- object$mcmc.info$n.iter
  object$mcmc.info[c("n.iter", "n.burnin", "n.thin", "n.samples")] <-
    list(burn_in + n.iter, burn_in, thin, nrow(pooled))
  object
}

run_jagsui_until_converged <- function(data, ..., iter.increment = 1000, n.burnin = 0,
                                       save.all.iter = FALSE, Rhat.limit = 1.1, max.iter = 1e5) {
  if (save.all.iter) stop_needing_package("jagsUI", "save.all.iter = TRUE")
  data <- resolve_data(data, parent.frame())
  fit <- run_jagsui(data, ..., n.iter = n.burnin + iter.increment, n.burnin = n.burnin)
  while (any(fit$summary[, "Rhat"] > Rhat.limit, na.rm = TRUE) && fit$mcmc.info$n.iter < max.iter) {
    fit <- update_jagsui(fit, n.iter = iter.increment)
  }
  fit
}
