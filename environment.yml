# What PyPI cannot supply. ./run installs the package and its Python dependencies on top.
name: scedbridge
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - r-base=4.5
  - r-coda
  - r-rjags
  - r-nlme
  - r-posterior
  - r-loo
  - r-r2jags
  - rpy2
  # The release in pyjags' wheel. JAGS 5 has other default starts, so rjags would give other draws.
  - jags=4.3
  # The BLAS in pyjags' wheel. With another, rjags differs in the last digits of multivariate nodes.
  - libblas=*=*netlib
  # rpy2 links this one by name.
  - libopenblas
  - uv
