# Replacements for what ties a published script to its author's computer. Each use leaves a note.

READERS <- list(
  base = c("source", "load", "readRDS", "dget"),
  utils = c("read.table", "read.csv", "read.csv2", "read.delim")
)
BACKUP_DIRECTORY <- file.path(Sys.getenv("SCEDBRIDGE_SPOOL_DIRECTORY"), "backup")
MAX_BACKUP_FILES <- 10000
MAX_BACKUP_BYTES <- 1e9
SCREEN_DEVICES <- c("x11", "X11", "windows", "win.graph", "quartz")

is_text <- function(value) is.character(value) && length(value) == 1 && !is.na(value)

# Returns whether `path` is absolute, on Windows or elsewhere, and does not exist here.
is_foreign_path <- function(path) {
  is_text(path) && grepl("^([A-Za-z]:|[/\\\\~])", path) && !file.exists(path)
}

# Copies the files under the script's directory, except in hidden directories. Once R has ended,
# Python keeps the copy of each file that has changed.
back_up_script_directory <- function(foreign_path) {
  if (dir.exists(BACKUP_DIRECTORY)) return(invisible())
  root <- dirname(SCRIPT_PATH)
  paths <- character()
  directories <- root
  while (length(directories)) {
    entries <- list.files(directories, all.files = TRUE, full.names = TRUE, no.. = TRUE)
    directories <- entries[dir.exists(entries) & !startsWith(basename(entries), ".")]
    paths <- c(paths, entries)
    if (length(paths) > MAX_BACKUP_FILES) break
  }
  is_copied <- FALSE
  if (length(paths) <= MAX_BACKUP_FILES) {
    # Empty files have nothing to lose, and pipes and sockets are among them.
    paths <- paths[which(!dir.exists(paths) & file.size(paths) > 0 & file.access(paths, 4) == 0)]
    if (sum(file.size(paths)) <= MAX_BACKUP_BYTES) {
      copies <- paste0(BACKUP_DIRECTORY, ".partial", substring(paths, nchar(root) + 1))
      for (path in unique(dirname(copies))) dir.create(path, FALSE, recursive = TRUE)
      is_copied <- all(file.copy(paths, copies, overwrite = TRUE, copy.date = TRUE)) &&
        file.rename(paste0(BACKUP_DIRECTORY, ".partial"), BACKUP_DIRECTORY)
    }
  }
  if (!is_copied) {
    stop(foreign_path, " does not exist, and ", root, " cannot replace it, since it cannot be ",
         "backed up (the limits are 1 GB and 10,000 files). Correct that path, or move the script ",
         "and its files to a directory of their own", call. = FALSE)
  }
}

resolve_directory <- function(path, is_written = FALSE) {
  if (!is_foreign_path(path)) return(path)
  if (is_written) back_up_script_directory(path)
  send_note("The directory ", path, " does not exist, so the script's own is used.")
  if (is.null(state$protected_paths)) {
    state$protected_paths <- list.files(
      normalizePath(dirname(SCRIPT_PATH)), all.files = TRUE, full.names = TRUE, no.. = TRUE
    )
  }
  dirname(SCRIPT_PATH)
}

# Returns `path` or, if its directory is foreign, the longest end of it that exists by the script.
resolve_file <- function(path) {
  if (!is_text(path) || !is_foreign_path(dirname(chartr("\\", "/", path)))) return(path)
  parts <- strsplit(path, "[/\\\\]+")[[1]]
  ends <- Reduce(file.path, parts[-1], accumulate = TRUE, right = TRUE)
  candidates <- file.path(dirname(SCRIPT_PATH), ends)
  index <- which(utils::file_test("-f", candidates))[1]
  if (is.na(index)) return(path)
  send_note(path, " does not exist, so ", ends[index], " beside the script is read.")
  candidates[index]
}

# The reader is called from the script's frame, on which source and load depend.
wrap_reader <- function(package, name) {
  reader <- call("::", as.name(package), as.name(name))
  function(...) {
    call <- match.call(eval(reader), sys.call(), envir = parent.frame())
    call[[1]] <- reader
    if (!is.null(call[["file"]])) call$file <- resolve_file(eval(call[["file"]], parent.frame()))
    eval(call, parent.frame())
  }
}

# A script that believes itself in another directory must not clear out the one it was given.
wrap_deletion <- function(delete) {
  function(...) {
    patterns <- as.character(unlist(Filter(is.character, list(...))))
    paths <- paste0(normalizePath(Sys.glob(patterns), mustWork = FALSE), "/", recycle0 = TRUE)
    for (entry in paste0(state$protected_paths, "/", recycle0 = TRUE)) {
      if (any(startsWith(paths, entry) | startsWith(entry, paths))) {
        stop("the script would delete in ", dirname(entry), ", which replaces a directory that ",
             "does not exist. Correct that path in the script", call. = FALSE)
      }
    }
    delete(...)
  }
}

open_file_device <- function(...) {
  send_note("There is no screen, so plots go to Rplots.pdf and its successors.")
  arguments <- list(...)
  do.call(grDevices::dev.new, arguments[names(arguments) %in% c("width", "height")])
  grDevices::dev.control("enable") # dev.copy needs the display list.
}

install_missing_packages <- function(pkgs, ...) {
  is_available <- vapply(pkgs, function(name) nzchar(system.file(package = name)), NA)
  for (name in pkgs[is_available]) send_note("install.packages skipped ", name, ".")
  if (!all(is_available)) utils::install.packages(pkgs[!is_available], ...)
}

# Attaches the replacements, where the script finds them and no package's own code does.
attach_replacements <- function() {
  replacements <- list(
    setwd = function(dir) setwd(resolve_directory(dir, is_written = TRUE)),
    install.packages = install_missing_packages,
    unlink = wrap_deletion(unlink), file.remove = wrap_deletion(file.remove),
    View = function(...) invisible(),
    commandArgs = function(trailingOnly = FALSE) {
      sub("^--file=.*", paste0("--file=", SCRIPT_PATH), commandArgs(trailingOnly))
    }
  )
  replacements[SCREEN_DEVICES] <- list(open_file_device)
  for (package in names(READERS)) {
    replacements[READERS[[package]]] <- Map(wrap_reader, package, READERS[[package]])
  }
  attach(replacements, name = "scedbridge", warn.conflicts = FALSE)
}
