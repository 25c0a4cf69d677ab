// The mean regret of kl-UCB on exponential arms with means 10 and 1, at T = 1e12, without klx.
//
//     c++ -O2 experiments/true_exponential_regret.cc -o truth && ./truth
//
// By then the best arm's index is 10, so the worse arm usually has the pulls that bring its own
// index below 10. To those are added the pulls that it gains while the best arm is starved, by
// importance sampling of the best arm's first five rewards.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

const double HORIZON = 1e12, BEST = 10, GAP = 9, NATURAL = 0.3;
const int TILTED = 5, KEPT = 100;
std::mt19937_64 generator(1);
std::exponential_distribution<double> exponential(1);

struct Tilt {
  int length;
  double mean;
};

double upper(double mean, double radius) {
  double y = -(sqrt(2 * radius) + radius);
  for (int i = 0; i < 5; i++) y -= (exp(y) - 1 - y - radius) / (exp(y) - 1);
  return mean * exp(-y);
}

bool is_below_best(double sum, double n) {
  double ratio = sum / n / BEST;
  return ratio < 1 && n * (ratio - 1 - log(ratio)) > log(HORIZON);
}

double usual_pulls() {
  double sum = 0, n = 0;
  do sum += exponential(generator), n++;
  while (!is_below_best(sum, n));
  return n;
}

double weighted_excess(const std::vector<Tilt>& tilts) {
  Tilt own = generator() % 10 < 10 * NATURAL ? Tilt{0, BEST} : tilts[generator() % tilts.size()];
  double best[TILTED + 1] = {0}, worse[KEPT + 1] = {0}, ratio = 0;  // running sums
  for (int k = 1; k <= TILTED; k++)
    best[k] = best[k - 1] + exponential(generator) * (k <= own.length ? own.mean : BEST);
  for (int k = 1; k <= KEPT; k++) worse[k] = worse[k - 1] + exponential(generator);
  for (Tilt x : tilts)
    ratio += exp(x.length * log(BEST / x.mean) - best[x.length] * (1 / x.mean - 1 / BEST));

  double n1 = 1, s1 = best[1], n2 = 1, s2 = worse[1];
  // After 30 pulls with a mean over 5, the best arm is safe.
  while (n1 + n2 < HORIZON && !(n1 >= 30 && s1 / n1 > 5)) {
    double g = log(n1 + n2);
    if (upper(s1 / n1, g / n1) > upper(s2 / n2, g / n2)) {
      s1 = ++n1 <= TILTED ? best[int(n1)] : s1 + BEST * exponential(generator);
    } else if (n2 < KEPT) {
      s2 = worse[int(++n2)];
    } else {  // Half a percent of the pulls at once, which adds about 0.02 to the regret.
      double k = fmin(fmax(1, floor(n2 / 200)), HORIZON - n1 - n2);
      n2 += k;
      s2 += k == 1 ? exponential(generator) : std::gamma_distribution<double>(k)(generator);
    }
  }
  while (n2 < KEPT && !is_below_best(worse[int(n2)], n2)) n2++;
  int usual = 1;
  while (!is_below_best(worse[usual], usual)) usual++;
  return (n2 - usual) / (NATURAL + (1 - NATURAL) * ratio / tilts.size());
}

int main() {
  std::vector<Tilt> tilts;
  for (int length = 1; length <= TILTED; length++)
    for (double depth = 1. / length; depth <= 32. / length; depth += fmin(0.5, 1. / length))
      tilts.push_back({length, BEST * exp(-depth)});
  double mean = 0, variance = 0;
  auto add = [&](long runs, auto draw) {
    double sum = 0, squares = 0;
    for (long i = 0; i < runs; i++) {
      double x = GAP * draw();
      sum += x, squares += x * x;
    }
    mean += sum / runs, variance += (squares - sum * sum / runs) / runs / runs;
  };
  add(6'000'000, usual_pulls);
  add(120'000, [&] { return weighted_excess(tilts); });
  printf("%.2f ± %.2f\n", mean, sqrt(variance));
}
