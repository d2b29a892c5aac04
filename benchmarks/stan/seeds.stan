// Binomial regression with non-centred plate effects.
data {
  int N;
  array[N] int r, n;
  vector[N] x1, x2;
}
transformed data {
  matrix[N, 4] X = [ones_row_vector(N), x1', x2', (x1 .* x2)']';
}
parameters {
  vector[4] coefficients;
  real<lower=0> tau;
  vector[N] z;
}
model {
  coefficients ~ normal(0, 1000);
  tau ~ gamma(0.001, 0.001);
  z ~ std_normal();
  r ~ binomial_logit_glm(n, X, z * inv_sqrt(tau), coefficients);
}
generated quantities {
  real alpha0 = coefficients[1], alpha1 = coefficients[2];
  real alpha2 = coefficients[3], alpha12 = coefficients[4];
}
