// Rasch model. `culm` holds the cumulative counts of the response patterns.
data {
  int N, R, T;
  array[R] int culm;
  array[R, T] int response;
}
transformed data {
  array[T, N] int answers;
  int pattern = 1;
  for (j in 1:N) {
    while (j > culm[pattern]) {
      pattern += 1;
    }
    answers[:, j] = response[pattern];
  }
}
parameters {
  vector[T] alpha;
  real<lower=0> beta;
  vector[N] theta;
}
model {
  vector[N] ability = beta * theta;
  alpha ~ normal(0, 100);
  theta ~ std_normal();
  for (k in 1:T) {
    answers[k] ~ bernoulli_logit(ability - alpha[k]);
  }
}
generated quantities {
  vector[T] a = alpha - mean(alpha);
}
