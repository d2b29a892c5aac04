// Poisson regression on QR-rotated covariates, with non-centred subject and visit effects.
data {
  int N, T;
  array[N, T] int y;
  vector[N] Base, Trt, Age;
  vector[T] V4;
}
transformed data {
  array[N * T] int counts = to_array_1d(y), subject;
  matrix[N * T, 5] X;
  for (j in 1:N) {
    for (k in 1:T) {
      real baseline = log(Base[j] / 4);
      subject[(j - 1) * T + k] = j;
      X[(j - 1) * T + k] = [baseline, Trt[j], baseline * Trt[j], log(Age[j]), V4[k]];
    }
  }
  row_vector[5] means = ones_row_vector(N * T) * X / (N * T);
  X -= rep_matrix(means, N * T);
  matrix[N * T, 5] Q = qr_thin_Q(X) * sqrt(N * T);
  matrix[5, 5] R_inverse = inverse(qr_thin_R(X) / sqrt(N * T));
}
parameters {
  real intercept;
  vector[5] rotated;
  real<lower=0> tau_subject, tau_visit;
  vector[N] z_subject;
  vector[N * T] z_visit;
}
transformed parameters {
  vector[5] slopes = R_inverse * rotated;
  real sigma_b1 = inv_sqrt(tau_subject), sigma_b = inv_sqrt(tau_visit);
}
model {
  vector[N] subject_effects = intercept + sigma_b1 * z_subject;
  intercept ~ normal(0, 100);
  target += normal_lupdf(slopes | 0, 100);
  [tau_subject, tau_visit] ~ gamma(0.001, 0.001);
  z_subject ~ std_normal();
  z_visit ~ std_normal();
  counts ~ poisson_log_glm(Q, subject_effects[subject] + sigma_b * z_visit, rotated);
}
generated quantities {
  real alpha_Base = slopes[1], alpha_Trt = slopes[2], alpha_BT = slopes[3];
  real alpha_Age = slopes[4], alpha_V4 = slopes[5], alpha0 = intercept - means * slopes;
}
