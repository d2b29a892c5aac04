`chains` <- 2
`adapt` <- 1000
`burn_in` <- 100
`thin` <- 1
`samples` <- 30
`modules` <- "glm"
`monitors` <- c("beta", "sigma", "rho", "theta", "tau", "sigma_typical", "sd_log_sigma", "rho_typical", "sd_z_rho")
`elements` <- c("theta[1]", "theta[2]", "theta[3]", "theta[4]", "tau[1]", "tau[2]", "tau[3]", "tau[4]", "sigma_typical", "sd_log_sigma",
  "rho_typical", "sd_z_rho", "beta[1,1]", "beta[2,1]", "beta[3,1]", "beta[4,1]", "beta[1,2]", "beta[2,2]", "beta[3,2]", "beta[4,2]",
  "beta[1,3]", "beta[2,3]", "beta[3,3]", "beta[4,3]", "beta[1,4]", "beta[2,4]", "beta[3,4]", "beta[4,4]", "sigma[1]", "sigma[2]",
  "sigma[3]", "sigma[4]", "rho[1]", "rho[2]", "rho[3]", "rho[4]")
`parameters` <- c("intercept", "trend", "level_change", "trend_change", "sd_intercept", "sd_trend", "sd_level_change", "sd_trend_change", "sigma_typical", "sd_log_sigma",
  "rho_typical", "sd_z_rho", "intercept[Simulated 1]", "intercept[Simulated 2]", "intercept[Simulated 3]", "intercept[Simulated 4]", "trend[Simulated 1]", "trend[Simulated 2]", "trend[Simulated 3]", "trend[Simulated 4]",
  "level_change[Simulated 1]", "level_change[Simulated 2]", "level_change[Simulated 3]", "level_change[Simulated 4]", "trend_change[Simulated 1]", "trend_change[Simulated 2]", "trend_change[Simulated 3]", "trend_change[Simulated 4]", "sigma[Simulated 1]", "sigma[Simulated 2]",
  "sigma[Simulated 3]", "sigma[Simulated 4]", "rho[Simulated 1]", "rho[Simulated 2]", "rho[Simulated 3]", "rho[Simulated 4]")
`checksum` <- "edc5bff20a36b2918c96471c344bc1ca"
`means` <- c(0x1.44541be49fab6p+5, -0x1.548fd0ca59fd6p-3, 0x1.0c9fe81886775p+4, 0x1.0d9b2565f6c57p-1, 0x1.413d049d74f8ep+3, 0x1.c48d2df10e523p-2, 0x1.34ae9ab5b3b3ap+3, 0x1.2cc3245a8ebccp-2, 0x1.260112b96c4ffp+2, 0x1.158a851d660abp-3,
  0x1.910966301e93cp-2, 0x1.2e5c26812f2eep-2, 0x1.46133ee367131p+5, 0x1.54a84505b2455p+5, 0x1.0876f716ef8cbp+5, 0x1.68e30c480e816p+5, -0x1.fea2887e9bddep-3, -0x1.36e574cb1d3c5p-2, -0x1.ad59ce9616c04p-8, 0x1.5a199b168e9c9p-4,
  0x1.8869dd6510a19p+3, 0x1.8c1bd38e9deb3p+4, 0x1.69ee3fcdb5cbap+3, 0x1.241821bc0b583p+4, 0x1.0802a064be8aep-1, 0x1.9053ce9e92ff9p-2, 0x1.df978822ed0d4p-2, 0x1.5ab5fa6da2fb6p-1, 0x1.0e4aaab9de2ecp+2, 0x1.09ab7f85c5825p+2,
  0x1.0bea900bd9bccp+2, 0x1.11d941fe0114dp+2, 0x1.9e1d7573f7c3fp-2, 0x1.66ed6ab02b220p-2, 0x1.0545123ad552fp-1, 0x1.1c249a30a7e7ep-1)
`convergence` <- "not converged"
