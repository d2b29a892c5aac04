# The R_PROFILE_USER of run-script, so that the workers of a cluster are intercepted too.
# `host` inherits from the base environment, where no variable of the script can mask a function.

local({
  host <- new.env(parent = baseenv())
  directory <- Sys.getenv("SCEDBRIDGE_HOST_DIRECTORY")
  for (name in c("events", "portability", "recording", "bugs", "stand_ins", "runjags", "driver")) {
    sys.source(file.path(directory, paste0(name, ".R")), host, keep.source = FALSE)
  }
  options(scedbridge.host = host)
  host$install_hooks()
  profiles <- c(Sys.getenv("SCEDBRIDGE_PROFILE_USER"), ".Rprofile", "~/.Rprofile")
  for (profile in utils::head(profiles[file.exists(profiles)], 1)) source(profile)
  host$register_stand_ins()
})
