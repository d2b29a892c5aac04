`.RNG.name` <- "base::Mersenne-Twister"
`.RNG.seed` <- 1835504128
`mean_log_s` <- 0x1.3647bd0115026p-5
`r` <- -0x1.5a9ee2356dbd1p-2
`raw_case_sd` <- c(0x1.231a98af60249p-1, 0x1.b751b3ecda6ffp-3)
`raw_cluster_sd` <- c(0x1.c198976681875p-4, 0x1.e117abee5ae7ap-1)
