getOption("scedbridge.host")$run_script()
