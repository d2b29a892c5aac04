`chains` <- 2
`adapt` <- 200
`burn_in` <- 50
`thin` <- 1
`samples` <- 30
`modules` <- c()
`disabled_factories` <- c()
`monitors` <- c("beta", "sigma", "rho", "theta", "tau", "gamma", "cluster_deviation", "cluster_tau", "new_cluster_deviation")
`elements` <- c("theta[1]", "theta[2]", "sigma", "rho", "tau[1]", "tau[2]", "gamma[1]", "gamma[2]", "cluster_tau[1]", "cluster_tau[2]",
  "beta[1,1]", "beta[2,1]", "beta[3,1]", "beta[4,1]", "beta[5,1]", "beta[6,1]", "beta[1,2]", "beta[2,2]", "beta[3,2]", "beta[4,2]",
  "beta[5,2]", "beta[6,2]")
`parameters` <- c("intercept", "level_change", "sigma", "rho", "sd_intercept", "sd_level_change", "intercept_by:age", "level_change_by:age", "sd_cluster_intercept", "sd_cluster_level_change",
  "intercept[Simulated A1]", "intercept[Simulated A2]", "intercept[Simulated B1]", "intercept[Simulated B2]", "intercept[Simulated C1]", "intercept[Simulated C2]", "level_change[Simulated A1]", "level_change[Simulated A2]", "level_change[Simulated B1]", "level_change[Simulated B2]",
  "level_change[Simulated C1]", "level_change[Simulated C2]")
`checksum` <- "693aff01cea0c250187acbf2ccf192b3"
`means` <- c(0x1.3aba5f3ddc2d1p+3, 0x1.4f73d950b6d05p+1, 0x1.d30a0c05a98ebp-1, -0x1.c820b700baa6cp-4, 0x1.9f542bb268d2bp-2, 0x1.94c3a862ab4ebp-2, 0x1.2a983b015fb04p-5, -0x1.430bc46cfc06ap-4, 0x1.bae70b27c8ccdp-1, 0x1.50f93051f1685p-1,
  0x1.4423d8058efebp+3, 0x1.3ed196ac3e3f9p+3, 0x1.3b34432ec1235p+3, 0x1.30cc907714a45p+3, 0x1.39137863b6c65p+3, 0x1.3455fa2a05720p+3, 0x1.44bc3822df387p+1, 0x1.127b5f3bbb54ep+1, 0x1.42563caadfa6ep+1, 0x1.5a40e94ee096ep+1,
  0x1.2bd9b69c38b22p+1, 0x1.46c9e39fc1406p+1)
`convergence` <- "not converged"
