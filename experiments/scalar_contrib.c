// Speed baselines for OSUB and LB-SDA on Bernoulli arms. They share no code with klx.
//
//   ./scalar_contrib osub HORIZON RUNS ROWS MEAN...    on a rank-one graph; g = log t + 3 log log t
//   ./scalar_contrib lb-sda HORIZON RUNS 0 MEAN...     prints: rounds per second, mean regret, error
//
// OSUB solves for the leader's index, and for a neighbour's only if it beats that. It looks for a
// new leader only if the pulled arm could have changed it. LB-SDA keeps integer partial sums.
// A tie for the lead stays with the leader, which does not change the speed.
#include <string.h>

#include "scalar.h"

static void osub(int horizon, int rows, const double *mean, int arms, int *pulls) {
  int columns = arms / rows, degree = rows + columns - 2, near[arms][degree], leads[arms], leader = 0;
  double wins[arms], m[arms], negentropy[arms];
  for (int a = 0; a < arms; a++) {
    for (int b = 0, count = 0; b < arms; b++)
      if (b != a && (b / columns == a / columns || b % columns == a % columns)) near[a][count++] = b;
    pulls[a] = 1, m[a] = wins[a] = uniform() < mean[a], negentropy[a] = leads[a] = 0;
    if (m[a] > m[leader]) leader = a;
  }
  for (int t = arms; t < horizon; t++) {
    int arm = leader, count = ++leads[leader];
    if (count % (degree + 1) && count > 1) {
      double log_count = log(count), g = fmax(log_count + 3 * log(log_count), 0);
      double top = upper(m[arm], negentropy[arm], g / pulls[arm]), log_top = log(top), log_rest = log(1 - top);
      for (int i = 0; i < degree && top < 1; i++) {
        int a = near[leader][i];
        if (pulls[a] * negentropy[a] - wins[a] * log_top - (pulls[a] - wins[a]) * log_rest >= g) continue;
        double index = upper(m[a], negentropy[a], g / pulls[a]);
        if (index > top) arm = a, top = index, log_top = log(top), log_rest = log(1 - top);
      }
    }
    int reward = uniform() < mean[arm];
    m[arm] = (wins[arm] += reward) / ++pulls[arm];
    negentropy[arm] = xlogx(m[arm]) + xlogx(1 - m[arm]);
    if (m[arm] > m[leader]) leader = arm;
    if (arm == leader && !reward)
      for (int a = 0; a < arms; a++) leader = m[a] > m[leader] ? a : leader;
  }
}

static void lb_sda(int horizon, const double *mean, int arms, int *pulls, int (*sums)[horizon + 1]) {
  int queue[arms], wins[arms], queued = arms, leader = 0;
  for (int a = 0; a < arms; a++) queue[a] = a, pulls[a] = wins[a] = sums[a][0] = 0;
  for (int t = 0; t < horizon;) {
    for (; queued && t < horizon; t++) {
      int a = queue[--queued];
      sums[a][++pulls[a]] = wins[a] += uniform() < mean[a];
      if (pulls[a] > pulls[leader] || (pulls[a] == pulls[leader] && wins[a] > wins[leader])) leader = a;
    }
    const int *last = sums[leader] + pulls[leader];
    for (int a = 0; a < arms && t < horizon; a++)
      if (a != leader && wins[a] >= *last - last[-pulls[a]]) queue[queued++] = a;
    if (!queued) queue[queued++] = leader;
  }
}

int main(int argc, char **argv) {
  if (argc < 7) return fprintf(stderr, "usage: see the head of scalar_contrib.c\n"), 2;
  int horizon = atoi(argv[2]), runs = atoi(argv[3]), rows = atoi(argv[4]), arms = argc - 5, pulls[arms];
  double mean[arms], best = 0, total = 0, squares = 0;
  for (int a = 0; a < arms; a++) best = fmax(best, mean[a] = atof(argv[5 + a]));
  void *sums = malloc(sizeof(int) * arms * (horizon + 1));
  clock_t start = clock();
  for (int run = 0; run < runs; run++) {
    if (strcmp(argv[1], "osub")) lb_sda(horizon, mean, arms, pulls, sums);
    else osub(horizon, rows, mean, arms, pulls);
    double regret = 0;
    for (int a = 0; a < arms; a++) regret += pulls[a] * (best - mean[a]);
    total += regret, squares += regret * regret;
  }
  double speed = (double)horizon * runs * CLOCKS_PER_SEC / (clock() - start);
  printf("%.0f %.3f %.3f\n", speed, total / runs, sqrt((squares - total * total / runs) / runs / (runs - 1)));
}
