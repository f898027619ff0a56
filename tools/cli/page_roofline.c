// Each launch's speed against its arithmetic for a byte, on logarithmic axes, under the device's limits.
#include "cli/page.h"

#include <math.h>

enum { WIDTH = 560, HEIGHT = 380, LEFT = 62, RIGHT = WIDTH - 14, TOP = 12, BOTTOM = HEIGHT - 44 };

typedef struct {
  double low, high; // logarithms
} axis;

typedef struct {
  FILE *file;
  axis x, y;
} plot;

static bool is_plotted(const hd_launch_report *launch) {
  return launch->operations && launch->bytes && launch->ms > 0;
}

static double intensity_of(const hd_launch_report *launch) {
  return (double)launch->operations / (double)launch->bytes;
}

// ---- Axes ----

static void cover(axis *a, double value) {
  if (!(value > 0) || !isfinite(value)) return;
  a->low = fmin(a->low, log10(value));
  a->high = fmax(a->high, log10(value));
}

static axis with_margins(axis a) {
  if (a.low > a.high) return (axis){0, 1};
  return (axis){fmin(a.low - 0.25, a.high - 1), a.high + 0.25};
}

static double x_of(const plot *p, double intensity) {
  return LEFT + (RIGHT - LEFT) * (log10(intensity) - p->x.low) / (p->x.high - p->x.low);
}

static double y_of(const plot *p, double gflops) {
  return BOTTOM - (BOTTOM - TOP) * (log10(gflops) - p->y.low) / (p->y.high - p->y.low);
}

// A short axis has ticks at 2 and 5 too.
static void write_ticks(const plot *p, bool is_x) {
  axis a = is_x ? p->x : p->y;
  static const double steps[] = {1, 2, 5};
  for (int power = (int)floor(a.low); power <= a.high; power++) {
    for (int i = 0; i < (a.high - a.low < 3 ? 3 : 1); i++) {
      double value = steps[i] * pow(10, power), at = is_x ? x_of(p, value) : y_of(p, value);
      if (log10(value) < a.low || log10(value) > a.high) continue;
      if (is_x)
        fprintf(p->file, "<path class=grid d='M%.1f %dV%d'/><text x=%.1f y=%d text-anchor=middle>%g</text>\n",
                at, TOP, BOTTOM, at, BOTTOM + 16, value);
      else
        fprintf(p->file, "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>%g</text>\n",
                LEFT, at, RIGHT, LEFT - 6, at + 4, value);
    }
  }
}

// ---- Roofs and points ----

static void write_slope(const plot *p, double peak, double gbps, const char *name) {
  if (!(gbps > 0)) return;
  double start = fmax(pow(10, p->x.low), pow(10, p->y.low) / gbps);
  double x0 = x_of(p, start), y0 = y_of(p, start * gbps), x1 = x_of(p, peak / gbps), y1 = y_of(p, peak);
  fprintf(p->file, "<path class='roof %s' d='M%.1f %.1fL%.1f %.1f'/>\n", name, x0, y0, x1, y1);
  fprintf(p->file, "<text transform='translate(%.1f %.1f)rotate(%.1f)' x=8 y=-6>%s, %.*f GB/s</text>\n", x0,
          y0, atan2(y1 - y0, x1 - x0) * 180 / M_PI, name, gbps < 100, gbps);
}

static void write_roofs(const plot *p, const hd_explain_report *report) {
  double peak = report->peak_gflops, fastest = fmax(report->memory_gbps, report->cache_gbps);
  if (!(peak > 0)) return;
  write_slope(p, peak, report->memory_gbps, "memory");
  write_slope(p, peak, report->cache_gbps, "cache");
  fprintf(p->file,
          "<path class=roof d='M%.1f %.1fH%d'/><text x=%d y=%.1f text-anchor=end>peak, %.0f GFLOP/s</text>\n",
          fastest > 0 ? x_of(p, peak / fastest) : LEFT, y_of(p, peak), RIGHT, RIGHT - 4, y_of(p, peak) - 7,
          peak);
}

static void write_point(const plot *p, const explanation *e, int index) {
  const hd_launch_report *launch = hd_explain_report_launch(e->report, index);
  rates r = rates_of(e, launch);
  fprintf(p->file, "<a href='#launch%d'><circle cx=%.1f cy=%.1f r=%.1f><title>", index,
          x_of(p, intensity_of(launch)), y_of(p, r.gflops), fmax(2.5, 24 * sqrt(r.share)));
  write_text(p->file, launch->label);
  fprintf(p->file, "\n%.4f ms, %.1f GFLOP/s, %.1f GB/s</title></circle></a>\n", launch->ms, r.gflops, r.gbps);
}

void write_roofline(FILE *file, const explanation *e) {
  const hd_explain_report *report = e->report;
  plot p = {file, {INFINITY, -INFINITY}, {INFINITY, -INFINITY}};
  int absent = 0;
  for (int i = 0; i < report->launch_count; i++) {
    const hd_launch_report *launch = hd_explain_report_launch(report, i);
    absent += !is_plotted(launch);
    if (!is_plotted(launch)) continue;
    cover(&p.x, intensity_of(launch));
    cover(&p.y, rates_of(e, launch).gflops);
  }
  cover(&p.y, report->peak_gflops);
  cover(&p.y, report->peak_gflops / 8);
  cover(&p.x, report->peak_gflops / fmax(report->memory_gbps, report->cache_gbps) / 4);
  if (report->memory_gbps > 0) cover(&p.x, 2 * report->peak_gflops / report->memory_gbps);
  p.x = with_margins(p.x);
  p.y = with_margins(p.y);

  fprintf(file, "<svg viewBox='0 0 %d %d' role=img aria-label='Roofline plot'>\n", WIDTH, HEIGHT);
  write_ticks(&p, true);
  write_ticks(&p, false);
  fprintf(file, "<text x=%d y=%d text-anchor=middle>operations for each byte</text>\n", (LEFT + RIGHT) / 2,
          HEIGHT - 6);
  fprintf(file, "<text transform='translate(12 %d)rotate(-90)' text-anchor=middle>GFLOP/s</text>\n",
          (TOP + BOTTOM) / 2);
  write_roofs(&p, report);
  for (int i = 0; i < report->launch_count; i++)
    if (is_plotted(hd_explain_report_launch(report, i))) write_point(&p, e, i);
  fputs("</svg>\n<p class=faint>A circle is a launch, and its area is its time.", file);
  if (absent) fprintf(file, " Left out, as they have no reduction: %d.", absent);
  fputs("</p>\n", file);
}
