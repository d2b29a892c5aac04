// Mixture of two normals, with the labels summed out. `T` is NaN where the label is unknown.
data {
  int N;
  vector[N] y, T;
  vector[2] alpha;
}
parameters {
  simplex[2] P;
  real<offset=mean(y), multiplier=sd(y)> lower_mean;
  real<lower=0, upper=1000> separation;
  real<lower=0> tau;
}
transformed parameters {
  vector[2] lambda = [lower_mean, lower_mean + separation]';
  real sigma = inv_sqrt(tau);
}
model {
  vector[N] first = log(P[1]) - 0.5 * tau * square(y - lambda[1]);
  vector[N] second = log(P[2]) - 0.5 * tau * square(y - lambda[2]);
  P ~ dirichlet(alpha);
  lower_mean ~ normal(0, 1000);
  tau ~ gamma(0.001, 0.001);
  target += 0.5 * N * log(tau);
  for (i in 1:N) {
    target += is_nan(T[i]) ? log_sum_exp(first[i], second[i]) : T[i] == 1 ? first[i] : second[i];
  }
}
