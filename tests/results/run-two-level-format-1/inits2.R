`.RNG.name` <- "base::Mersenne-Twister"
`.RNG.seed` <- 1731038950
`average` <- c(0x1.7a7d3de59e02fp+0, 0x1.de0088bd97e6cp+0, -0x1.681e2ee654840p-5, 0x1.817c46050c86ep-3)
`s` <- 0x1.b7ed284e61c4dp-1
`r` <- -0x1.28bf252e14b52p-2
`sd_log_sigma` <- 0x1.9278d27222568p-1
`sd_z_rho` <- 0x1.6996947fd9a82p-2
`xi` <- c(0x1.cebcd50081b8ep-3, 0x1.d529ada0f0431p-1, 0x1.9141438e94fa1p-2, 0x1.4b3d958d3b3a9p-3)
`offset` <- structure(c(-0x1.38c5860eb16b7p-1, -0x1.163f8cfed40bcp-1, 0x1.8c42deba7f1cfp-1, -0x1.13a0dff50b125p+0, -0x1.1ce13657f4d28p+1, 0x1.aa419bef44f48p-1, 0x1.4687187c99478p-1, -0x1.564f853b319c7p-2, -0x1.b350073668ecep+0, 0x1.8c9f442b5037cp-3,
  0x1.7189e10a31afap-1, 0x1.db49a42734190p-1, -0x1.17c4c6d16e015p-2, -0x1.6facbab804e9dp-4, 0x1.1179de7765969p-3, 0x1.95917ebcd0086p+0), .Dim = c(4, 4))
