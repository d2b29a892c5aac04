`.RNG.name` <- "base::Mersenne-Twister"
`.RNG.seed` <- 1835504128
`average` <- c(-0x1.a5c436272bec4p+0, 0x1.276e1f41066d2p+0, 0x1.a323ea5c36948p-1, 0x1.a1c7923cd3ca6p-1)
`s` <- 0x1.1ac03a93a1cb8p-2
`r` <- 0x1.3cdc313312649p-1
`sd_log_sigma` <- 0x1.a545e015330bdp-3
`sd_z_rho` <- 0x1.61d1387e10553p-1
`xi` <- c(0x1.5a5f339d5adadp-2, 0x1.d412a8dbe6863p-3, 0x1.bd7ecad5dc77ap-3, 0x1.ca76ec3bac859p-4)
`offset` <- structure(c(0x1.a9dfc3dead902p-3, -0x1.15a2168edba10p+0, -0x1.ce106da84b3f0p-1, -0x1.25cb5d1f9e8a3p+0, -0x1.6aeb9fa573cebp-2, 0x1.0916e78bf2112p-2, 0x1.25513c7913382p-1, 0x1.70a09a8baedc8p-1, -0x1.87ab35e302236p-1, -0x1.a6f74c3988c20p-2,
  -0x1.5ed35fd9b7fc1p+0, -0x1.f1d197bcf98c5p-3, 0x1.78b517425bb3fp-1, -0x1.83cc42a42780fp-2, 0x1.fd55f3e7c4305p+0, 0x1.6f1e9bcb45abfp-2), .Dim = c(4, 4))
