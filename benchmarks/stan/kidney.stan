// Weibull regression with non-centred frailties and centred covariates. Censored times are NaN in
// `t`, and are integrated out.
data {
  int N, M;
  matrix[N, M] t, t_cen, age;
  vector[N] sex;
  array[N] int disease;
}
transformed data {
  array[N * M] int patient;
  vector[N * M] log_time, is_event;
  matrix[N * M, 5] X;
  for (i in 1:N) {
    for (j in 1:M) {
      int k = (i - 1) * M + j;
      patient[k] = i;
      is_event[k] = !is_nan(t[i, j]);
      log_time[k] = log(is_nan(t[i, j]) ? t_cen[i, j] : t[i, j]);
      X[k] = [age[i, j], sex[i], disease[i] == 2, disease[i] == 3, disease[i] == 4];
    }
  }
  row_vector[5] means = ones_row_vector(N * M) * X / (N * M);
  real mean_log_time = mean(log_time), event_count = sum(is_event);
  X -= rep_matrix(means, N * M);
  log_time -= mean_log_time;
}
parameters {
  real intercept;
  vector<multiplier=[1 / sd(age), 1, 1, 1, 1]'>[5] slopes;
  real<lower=0> r, tau;
  vector[N] z;
}
transformed parameters {
  real alpha = intercept - means * slopes - r * mean_log_time, sigma = inv_sqrt(tau);
}
model {
  vector[N] frailty = intercept + sigma * z;
  vector[N * M] log_cumulative_hazard = X * slopes + frailty[patient] + r * log_time;
  target += normal_lupdf(alpha | 0, 100);
  slopes ~ normal(0, 100);
  r ~ exponential(0.001);
  tau ~ gamma(0.001, 0.001);
  z ~ std_normal();
  target += event_count * log(r) + dot_product(is_event, log_cumulative_hazard);
  target += -sum(exp(log_cumulative_hazard));
}
generated quantities {
  real beta_age = slopes[1], beta_sex = slopes[2];
  vector[4] beta_dis = append_row(0, slopes[3:5]);
}
