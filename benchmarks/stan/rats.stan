// Growth curves. The data identify each rat's effects well, so they are centred.
data {
  int N, T;
  vector[T] x;
  real xbar;
  matrix[N, T] Y;
}
transformed data {
  vector[N * T] weights = to_vector(Y);
  matrix[2, T] design = [ones_row_vector(T), x' - xbar];
}
parameters {
  matrix[N, 2] effects;
  real alpha_c, beta_c;
  vector<lower=0>[3] precisions;
}
model {
  vector[3] scales = inv_sqrt(precisions);
  [alpha_c, beta_c] ~ normal(0, 1000);
  precisions ~ gamma(0.001, 0.001);
  effects[:, 1] ~ normal(alpha_c, scales[1]);
  effects[:, 2] ~ normal(beta_c, scales[2]);
  weights ~ normal(to_vector(effects * design), scales[3]);
}
generated quantities {
  real alpha0 = alpha_c - xbar * beta_c, sigma = inv_sqrt(precisions[3]);
}
