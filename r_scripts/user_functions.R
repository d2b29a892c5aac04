# A study's own generators and estimators, loaded from the text of their file.

user_files <- new.env()

# Takes and returns serialised values, in the form that bridge/r/values.py writes and reads.
answer_user_request <- function(content) {
  request <- unserialize(content)
  reply <- capture_conditions(request$name, unname(request$arguments))
  reply$warnings <- as.list(reply$warnings)
  serialize(as_plain_data(reply), NULL, xdr = FALSE, version = 2)
}

# Keeps lists, data frames, factors and arrays. Other objects become NULL, and attributes are lost.
as_plain_data <- function(value) {
  if (is.list(value)) {
    is_column <- function(column) is.atomic(column) && length(column) == nrow(value)
    is_frame <- is.data.frame(value) && all(vapply(value, is_column, TRUE))
    # A column from scale() is a matrix of one column.
    convert <- if (is_frame) function(column) as_plain_data(drop(column)) else as_plain_data
    items <- lapply(unclass(value), convert)
    if (!is.null(names(items))) names(items) <- enc2utf8(names(items))
    return(if (is_frame) structure(items, class = "data.frame") else items)
  }
  if (is.factor(value)) return(structure(as.integer(value), levels = enc2utf8(levels(value))))
  if (!is.atomic(value) || is.complex(value)) return(NULL)
  shape <- dim(value)
  attributes(value) <- NULL
  if (is.character(value)) value <- enc2utf8(value)
  if (length(shape) > 1) dim(value) <- shape
  value
}

# Evaluates `text` as the file at `path`, and returns the names of its functions' arguments.
# `files` names the files that it sources, and `tokens` is the code of all without comments.
load_user_file <- function(path, text) {
  # The session starts with less than Rscript has, which the user's code assumes.
  for (package in c("methods", "datasets", "utils", "grDevices", "graphics", "stats")) {
    library(package, character.only = TRUE)
  }
  compiler::enableJIT(3)
  if (dir.exists(dirname(path))) setwd(dirname(path))
  tokens <- files <- character()
  evaluate_lines <- function(lines, name, target) {
    parsed <- parse(text = lines, srcfile = srcfilecopy(name, lines), keep.source = TRUE)
    table <- utils::getParseData(parsed)
    code_ids <- table$id[table$terminal & table$token != "COMMENT"]
    if (length(code_ids)) tokens <<- c(tokens, utils::getParseText(table, code_ids))
    for (statement in parse(text = lines, keep.source = FALSE)) eval(statement, target)
  }
  overrides <- new.env(parent = globalenv())
  scope <- new.env(parent = overrides)
  overrides$source <- function(file, local = FALSE, ...) {
    files <<- c(files, normalizePath(file, mustWork = TRUE))
    target <- if (is.environment(local)) local else if (local) parent.frame() else scope
    evaluate_lines(readLines(file, warn = FALSE), file, target)
  }
  set_user_seed(1)
  evaluate_lines(text, basename(path), scope)
  rm("source", envir = overrides)
  user_files[[path]] <- scope
  arguments <- lapply(Filter(is.function, as.list(scope, all.names = TRUE)), function(f) {
    as.list(names(formals(args(f))))
  })
  list(arguments = arguments, tokens = as.list(tokens), files = as.list(files))
}

# The kinds are R's defaults, which an earlier call may have changed.
set_user_seed <- function(seed) set.seed(seed, "Mersenne-Twister", "Inversion", "Rejection")

# Returns the data serialised, so that an R estimator receives exactly what was generated.
call_user_generator <- function(path, name, seed, settings) {
  set_user_seed(seed)
  result <- do.call(name, settings, envir = user_files[[path]])
  if (!is.list(result) || is.data.frame(result) || length(result) != 2) {
    stop("it must return list(data = ..., truth = ...), with the true values by name")
  }
  if (identical(names(result)[2], "data") || identical(names(result)[1], "truth")) {
    result <- rev(result)
  }
  list(data = serialize(result[[1]], NULL, xdr = FALSE), truth = as_named_list(result[[2]]))
}

call_user_estimator <- function(path, name, seed, data) {
  set_user_seed(seed)
  result <- user_files[[path]][[name]](unserialize(data))
  # A table such as cbind(coef(fit), confint(fit)) has a row for each parameter.
  if (length(dim(result)) == 2 && (is.matrix(result) || .row_names_info(result) > 0)) {
    result <- asplit(as.matrix(result), 1)
  }
  as_named_list(result)
}

as_named_list <- function(values) {
  if (length(values) && (is.null(names(values)) || !all(nzchar(names(values))))) {
    stop("it must name every value that it returns, as in list(level_change = 1.5)")
  }
  lapply(as.list(values), function(value) if (is.list(value)) unlist(value) else value)
}
