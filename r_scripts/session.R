# The wrapper of every call from Python, and version queries.

# Calls `callee`, a function or its name, and returns its value or error with its warnings.
capture_conditions <- function(callee, arguments) {
  warnings <- character()
  result <- withCallingHandlers(
    tryCatch(
      list(value = do.call(callee, arguments, quote = TRUE)),
      packageNotFoundError = function(e) list(missing_package = e$package),
      error = function(e) list(error = conditionMessage(e))
    ),
    warning = function(w) {
      warnings <<- union(warnings, conditionMessage(w))
      invokeRestart("muffleWarning")
    }
  )
  c(result, list(warnings = warnings))
}

# Loads a package and returns its version.
load_package <- function(package) unname(getNamespaceVersion(loadNamespace(package)))

get_jags_version <- function() as.character(rjags::jags.version())
