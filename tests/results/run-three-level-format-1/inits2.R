`.RNG.name` <- "base::Mersenne-Twister"
`.RNG.seed` <- 1731038950
`mean_log_s` <- -0x1.d0329bfa1e143p-2
`r` <- 0x1.341a91e076674p-2
`raw_case_sd` <- c(0x1.5eae65a48abfep-3, 0x1.4a8fc893d22a1p-3)
`raw_cluster_sd` <- c(0x1.083fc2c35e228p-1, 0x1.38a280c4e5284p-3)
