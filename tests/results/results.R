# Writes one rjags run in every form that the readers take, into the working directory.
# runjags, R2jags, jagsUI and R2WinBUGS are not needed: their results are lists, built here with
# the classes and components that those packages give them.
suppressMessages(library(rjags))
code <- "model {
  for (i in 1:2) { for (j in 1:3) { b[i, j] ~ dnorm(10 * i + j, 1) } }
  tau.c ~ dgamma(3, 1)
}"
inits <- lapply(1:2, function(k) list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = k))
model <- jags.model(textConnection(code), inits = inits, n.chains = 2, quiet = TRUE)
update(model, 100, progress.bar = "none")
draws <- coda.samples(model, c("b", "tau.c"), 3000, thin = 3, progress.bar = "none")
writeBin(unlist(draws), "values.bin")

saveRDS(draws, "plain.rds")
saveRDS(draws, "xz.rds", compress = "xz")
saveRDS(draws, "bzip2.rds", compress = "bzip2")
saveRDS(draws, "uncompressed.rds", compress = FALSE)
saveRDS(draws, "version2.rds", version = 2)
saveRDS(unclass(draws), "list_of_chains.rds")
saveRDS(draws[[2]], "one_chain.rds")
saveRDS(draws[, "tau.c"], "one_node.rds")

sims <- aperm(as.array(draws), c(1, 3, 2))
build_bugs_fit <- function(program, n.burnin) {
  structure(class = "bugs", list(
    n.chains = 2, n.burnin = n.burnin, n.thin = 3, program = program, sims.array = sims,
    sims.matrix = as.matrix(draws)[sample(2000), ]
  ))
}
fits <- list(
  runjags = structure(list(mcmc = draws, method.options = list(rjags = model)), class = "runjags"),
  R2jags = structure(class = "rjags", list(
    model = model, BUGSoutput = build_bugs_fit("jags", 100)
  )),
  jagsUI = structure(list(sims.list = list(), samples = draws, model = model), class = "jagsUI"),
  R2WinBUGS = build_bugs_fit("WinBUGS", 102)
)
for (name in names(fits)) saveRDS(fits[[name]], paste0(name, ".rds"))

# Other object types that a workspace may hold.
other_objects <- list(
  as.raw(1:200), baseenv(), .BaseNamespaceEnv, as.environment("package:stats"), 1:1e9, stats::lm,
  compiler::cmpfun(function(x, y = stop()) for (i in x) if (i) x ~ y), as.call(as.list(1:3000)),
  methods::getClass("numeric"), NA_character_, 1i, sum
)
suppressWarnings({
  save(other_objects, model, draws, file = "workspace.RData")
  save(other_objects, draws, file = "ascii.RData", ascii = TRUE)
})
other <- window(draws, start = 1603)
save(fits, other, file = "several.RData")
many <- list2env(setNames(as.list(1:3000), paste0("x", 1:3000)))
many$draws <- draws
save(list = ls(many), envir = many, file = "many.RData")
saveRDS(mtcars, "no_draws.rds")

capture.output(summary(draws), file = "coda.txt")
capture.output(summary(draws[, "tau.c"]), file = "coda_one_node.txt")
options(width = 45)
capture.output(summary(draws), file = "coda_narrow.txt")
write.csv(with(summary(draws), cbind(statistics, quantiles)), "coda.csv")
write.table(with(summary(draws), cbind(statistics, quantiles)), "coda.dat")
write.csv2(with(summary(draws), cbind(statistics, quantiles)), "coda_european.csv")
