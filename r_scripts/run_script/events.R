# Messages to Python. Each is an .rds file in the spool directory, named on a line of `events`.
# Files, unlike a pipe, work from forked processes and from the workers of a cluster.

SPOOL_DIRECTORY <- Sys.getenv("SCEDBRIDGE_SPOOL_DIRECTORY")
SCRIPT_PATH <- Sys.getenv("SCEDBRIDGE_SCRIPT")
POLL_SECONDS <- 0.02

state <- new.env()
state$line <- NA_integer_

# Returns a new file name. tempfile leaves R's random numbers untouched.
create_id <- function() basename(tempfile("", SPOOL_DIRECTORY))

save_payload <- function(value) {
  id <- create_id()
  saveRDS(value, file.path(SPOOL_DIRECTORY, id), compress = FALSE)
  id
}

send_event <- function(kind, ...) {
  id <- save_payload(list(kind = kind, ...))
  cat(paste0(id, "\n"), file = file.path(SPOOL_DIRECTORY, "events"), append = TRUE)
  invisible(id)
}

send_note <- function(...) send_event("note", text = paste0(...))

# Returns Python's answer to the event, or stops with its message.
send_request <- function(kind, ...) {
  paths <- file.path(SPOOL_DIRECTORY, paste0(send_event(kind, ...), c(".rds", ".error")))
  while (!any(file.exists(paths))) Sys.sleep(POLL_SECONDS)
  if (file.exists(paths[2])) {
    lines <- readLines(paths[2], warn = FALSE, encoding = "UTF-8")
    stop(paste(lines, collapse = "\n"), call. = FALSE)
  }
  on.exit(unlink(paths[1]))
  readRDS(paths[1])
}

# Returns the files and lines of the statements that are being evaluated, outermost first.
list_locations <- function() {
  references <- Filter(Negate(is.null), lapply(sys.calls(), attr, "srcref"))
  files <- vapply(references, function(reference) attr(reference, "srcfile")$filename, "")
  lines <- vapply(references, `[`, 0L, 1)
  is_file <- nzchar(files) & !startsWith(files, "<")
  list(files = c(SCRIPT_PATH, files[is_file]), lines = c(state$line, lines[is_file]))
}

get_script_line <- function() {
  locations <- list_locations()
  utils::tail(locations$lines[locations$files == SCRIPT_PATH], 1)
}

# Returns the numeric elements of the list `values` as plain arrays. A factor gives its codes.
convert_arrays <- function(values) {
  arrays <- lapply(as.list(values), function(value) {
    if (is.data.frame(value)) value <- data.matrix(value)
    if (is.numeric(unclass(value)) || is.logical(value)) `dim<-`(as.double(value), dim(value))
  })
  arrays[lengths(arrays) > 0]
}

# Calls `replace` on the function `name` of a loaded `package`, and installs what it returns.
replace_function <- function(package, name, replace) {
  namespace <- asNamespace(package)
  if (!exists(name, namespace, inherits = FALSE)) return(invisible())
  replacement <- do.call(replace, list(namespace[[name]])) # do.call passes it evaluated.
  unlockBinding(name, namespace)
  assign(name, replacement, namespace)
  lockBinding(name, namespace)
  if (startsWith(name, "update.")) {
    registerS3method("update", sub("update.", "", name), replacement, asNamespace("stats"))
  }
}

install_hooks <- function() {
  hooks <- list(rjags = intercept_rjags, R2WinBUGS = intercept_bugs, R2OpenBUGS = intercept_bugs)
  hooks[names(WRAPPER_FUNCTIONS)] <- list(intercept_wrapper)
  for (package in names(hooks)) setHook(packageEvent(package, "onLoad"), hooks[[package]])
}
