// Growth curves with bivariate normal effects, centred, and sampled at the mean age so that each
// rat's level and slope are nearly uncorrelated.
data {
  int N, T;
  vector[T] x;
  matrix[N, T] Y;
  vector[2] mean;
  matrix[2, 2] prec, Omega;
}
transformed data {
  real mean_age = sum(x) / T;
  vector[N * T] weights = to_vector(Y);
  matrix[2, T] design = [ones_row_vector(T), x' - mean_age];
  matrix[2, 2] shift = [[1, mean_age], [0, 1]], inverse_shift = inverse(shift);
  matrix[2, 2] scale_factor = cholesky_decompose(quad_form_sym(Omega, shift'));
}
parameters {
  array[N] row_vector[2] effects;
  vector[2] centre;
  cholesky_factor_cov[2] covariance_factor;
  real<lower=0> tau;
}
transformed parameters {
  vector[2] mu_beta = inverse_shift * centre;
  real sigma = inv_sqrt(tau);
}
model {
  target += multi_normal_prec_lupdf(mu_beta | mean, prec);
  covariance_factor ~ inv_wishart_cholesky(2, scale_factor);
  tau ~ gamma(0.001, 0.001);
  effects ~ multi_normal_cholesky(centre, covariance_factor);
  weights ~ normal(to_vector(to_matrix(effects) * design), sigma);
}
