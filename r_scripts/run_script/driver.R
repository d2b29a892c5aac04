# Evaluates the script as Rscript would, but with the line of each statement known.

read_script <- function() {
  lines <- readLines(SCRIPT_PATH, warn = FALSE)
  if (!all(validUTF8(lines))) lines <- iconv(lines, "latin1", "UTF-8")
  lines <- sub("^\xef\xbb\xbf", "", lines, useBytes = TRUE)
  parse(text = lines, keep.source = TRUE, srcfile = srcfilecopy(SCRIPT_PATH, lines))
}

# message() and warning() can signal an error too, so this counts only if R then stops.
report_error <- function(condition) {
  call <- conditionCall(condition)
  locations <- list_locations()
  # The call of an error at the top level is the driver's own.
  is_named <- is.call(call) && (is.name(call[[1]]) || identical(call[[1]][[1]], quote(`::`))) &&
    !identical(call[[1]], quote(eval))
  send_event(
    "error",
    text = enc2utf8(conditionMessage(condition)),
    call = if (is_named) deparse(call[[1]]) else "",
    files = locations$files, lines = locations$lines,
    stand_ins = intersect(list_stand_ins(), loadedNamespaces())
  )
}

# R compiles a top-level loop by itself, but then loses the lines of the statements in it.
compile_loops <- function(statement, reference) {
  if (!any(c("for", "while", "repeat") %in% all.names(statement))) return(statement)
  block <- structure(call("{", statement), srcref = list(reference, reference))
  compiler::compile(block, globalenv(), list(suppressAll = TRUE), reference)
}

evaluate_statements <- function(expressions) {
  for (index in seq_along(expressions)) {
    reference <- attr(expressions, "srcref")[[index]]
    state$line <- reference[1]
    result <- withVisible(eval(compile_loops(expressions[[index]], reference), globalenv()))
    # From the global environment, so that the script's own methods are found.
    if (result$visible) eval(quote(base::print(x)), list(x = result$value), globalenv())
  }
}

run_script <- function() {
  options(keep.source = TRUE, warn = 1, showErrorCalls = FALSE)
  attach_replacements()
  # With options(error = ), R would go on to exit with status 0.
  on.exit(quit("no", 1))
  expressions <- withCallingHandlers(read_script(), error = function(condition) {
    send_event("syntax_error", text = conditionMessage(condition))
  })
  tryCatch(
    withCallingHandlers(evaluate_statements(expressions), error = report_error),
    stackOverflowError = function(condition) { # It leaves no room for a calling handler.
      report_error(condition)
      quit("no", 1)
    }
  )
  on.exit()
}
