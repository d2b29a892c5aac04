// Nonlinear growth curve.
data {
  int N;
  vector[N] x, Y;
}
parameters {
  real<lower=0> alpha, beta, tau;
  real<lower=0.5, upper=1> gamma;
}
transformed parameters {
  real sigma = inv_sqrt(tau);
}
model {
  tau ~ gamma(0.001, 0.001);
  Y ~ normal(alpha - beta * exp(log(gamma) * x), sigma);
}
generated quantities {
  real U3 = logit(gamma);
}
