#include "cli/page.h"

#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_LAYERS_SHOWN = 14 };

static const char head[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n<style>\n"
    ":root { color-scheme: light dark; --ink: #1d2430; --faint: #5d6776; --line: #dde1e7; --paper: #fff;\n"
    "  --shade: #f4f6f8; --mark: #2a6fbb }\n"
    "@media (prefers-color-scheme: dark) { :root { --ink: #e3e7ed; --faint: #98a2b0; --line: #333b46;\n"
    "  --paper: #14181d; --shade: #1d232b; --mark: #62a5ee } }\n"
    "body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);\n"
    "  max-width: 1200px; margin: 24px auto; padding: 0 20px }\n"
    "h1 { font-size: 22px; margin: 0; overflow-wrap: anywhere } h2 { font-size: 16px; margin: 22px 0 8px }\n"
    "p { margin: 4px 0 } a { color: inherit; text-decoration: none } .faint { color: var(--faint) }\n"
    ".plots { display: flex; flex-wrap: wrap; gap: 0 36px } .plots section { flex: 1 1 420px; min-width: 0 "
    "}\n"
    "svg text { font-size: 11px; fill: var(--faint) } .grid { stroke: var(--line) }\n"
    ".roof { stroke: var(--ink); stroke-width: 1.5 } .cache { stroke-dasharray: 5 4 }\n"
    "circle { fill: var(--mark); fill-opacity: .4; stroke: var(--mark) } circle:hover { fill-opacity: 1 }\n"
    ".layer { display: grid; grid-template-columns: 44% 1fr 6em 3.5em; gap: 8px; align-items: center;\n"
    "  padding: 2px 0 }\n"
    ".bar { display: block; height: 12px; min-width: 1px; background: var(--mark); border-radius: 2px }\n"
    ".launches { overflow-x: auto }\n"
    ".row { display: grid; grid-template-columns: 2.5em minmax(14em, 1fr) repeat(8, 5.8em); gap: 6px;\n"
    "  padding: 4px 6px; border-bottom: 1px solid var(--line) }\n"
    ".row, .layer { text-align: right; font-variant-numeric: tabular-nums }\n"
    ".name { text-align: left; overflow: hidden; text-overflow: ellipsis; white-space: nowrap }\n"
    "summary { cursor: pointer } summary.row:hover, a.layer:hover { background: var(--shade) }\n"
    ".more { padding: 8px 6px 12px 3.3em; overflow-wrap: anywhere; scroll-margin-top: 60px }\n"
    "pre { font-size: 12px; background: var(--shade); padding: 10px; max-height: 36em; overflow: auto }\n"
    "</style>\n";

void write_text(FILE *file, const char *text) {
  char *printable = NULL;
  size_t size = 0;
  FILE *memory = open_memstream(&printable, &size);
  if (!memory) return;
  print_lines(memory, text);
  fclose(memory);
  for (const char *c = printable; c && *c; c++)
    if (strchr("<>&\"'", *c))
      fprintf(file, "&#%d;", *c);
    else
      fputc(*c, file);
  free(printable);
}

static void write_element(FILE *file, const char *start, const char *text, const char *end) {
  fputs(start, file);
  write_text(file, text);
  fputs(end, file);
}

static void write_name(FILE *file, const char *name) {
  write_element(file, "<span class=name title='", name, "'>");
  write_element(file, "", name, "</span>");
}

static void write_heading(FILE *file, const explanation *e) {
  const session *s = e->session;
  const char *slash = strrchr(s->opts->model, '/'), *name = slash ? slash + 1 : s->opts->model;
  write_element(file, "<title>", name, " - heddle explain</title>\n");
  write_element(file, "<h1>", name, "</h1>\n");
  fprintf(file, "<p><b>%.4g ms</b> on ", e->report->whole_ms);
  write_element(file, "", e->report->device_id, " ");
  write_element(file, "(", e->report->device_name, ")");
  fprintf(file, ". One by one, its %d launches take %.4g ms.</p>\n<p class=faint>", e->report->launch_count,
          e->total_ms);
  for (int i = 0; i < s->input_count; i++) {
    write_element(file, "Input <code>", hd_model_input(s->model, i)->name, "</code>: ");
    fprintf(file, "%s %s. ", hd_dtype_name(s->inputs[i].type), io_shape_format(&s->inputs[i].shape).text);
  }
  if (s->opts->precision != HD_PRECISION_F32)
    fprintf(file, "Precision %s. ", hd_precision_name(s->opts->precision));
  fprintf(file, "%sHeddle %s.</p>\n", hd_model_has_random_weights(s->model) ? "Random weights. " : "",
          hd_version());
}

// ---- Time by layer ----

typedef struct {
  const char *name;
  double ms;
  int first; // launch
} layer_time;

static int slowest_first(const void *left, const void *right) {
  const layer_time *a = left, *b = right;
  return a->ms != b->ms ? (a->ms < b->ms) - (a->ms > b->ms) : a->first - b->first;
}

static int sum_by_layer(const hd_explain_report *report, layer_time *layers) {
  int count = 0;
  for (int i = 0; i < report->launch_count; i++) {
    const hd_launch_report *launch = hd_explain_report_launch(report, i);
    int at = count;
    while (at > 0 && strcmp(layers[at - 1].name, launch->layer) != 0) at--;
    if (!at) layers[(at = ++count) - 1] = (layer_time){launch->layer, 0, i};
    layers[at - 1].ms += launch->ms;
  }
  qsort(layers, (size_t)count, sizeof *layers, slowest_first);
  return count;
}

static void write_layers(FILE *file, const explanation *e) {
  layer_time *layers = allocate((size_t)e->report->launch_count, sizeof *layers);
  int count = e->total_ms > 0 ? sum_by_layer(e->report, layers) : 0;
  double rest_ms = e->total_ms;
  for (int i = 0; i < count; rest_ms -= layers[i++].ms) {
    if (i == MOST_LAYERS_SHOWN)
      fprintf(file, "<details><summary class=faint>%d more, with %.1f%% of the time</summary>\n", count - i,
              100 * rest_ms / e->total_ms);
    fprintf(file, "<a class=layer href='#launch%d'>", layers[i].first);
    write_name(file, layers[i].name);
    fprintf(file, "<span class=bar style='width:%.1f%%'></span><span>%.4f ms</span><span>%.1f%%</span></a>\n",
            100 * layers[i].ms / layers[0].ms, layers[i].ms, 100 * layers[i].ms / e->total_ms);
  }
  if (count > MOST_LAYERS_SHOWN) fputs("</details>\n", file);
  free(layers);
}

// ---- Launches ----

static void write_cell(FILE *file, bool is_known, int decimals, double value, const char *unit) {
  if (is_known)
    fprintf(file, "<span>%.*f%s</span>", decimals, value, unit);
  else
    fputs("<span class=faint>&ndash;</span>", file);
}

static void write_row(FILE *file, const explanation *e, int index) {
  const hd_launch_report *launch = hd_explain_report_launch(e->report, index);
  rates r = rates_of(e, launch);
  fprintf(file, "<summary class=row><span class=faint>%d</span>", index);
  write_name(file, launch->label);
  write_cell(file, true, 4, launch->ms, "");
  write_cell(file, true, 1, 100 * r.share, "%");
  write_cell(file, launch->operations, 1, r.gflops, "");
  write_cell(file, r.of_peak > 0, 0, 100 * r.of_peak, "%");
  write_cell(file, launch->bytes, 1, r.gbps, "");
  write_cell(file, r.of_memory > 0, 0, 100 * r.of_memory, "%");
  write_cell(file, launch->registers >= 0, 0, launch->registers, "");
  write_cell(file, launch->spill_bytes >= 0, 0, (double)launch->spill_bytes, " B");
  fputs("</summary>\n", file);
}

// Equal kernels are common, and their source is long.
static void write_code(FILE *file, const hd_explain_report *report, int index) {
  const hd_launch_report *launch = hd_explain_report_launch(report, index);
  int first = 0;
  while (strcmp(hd_explain_report_launch(report, first)->entry, launch->entry) != 0) first++;
  if (first < index && launch->source) {
    fprintf(file, "<p><a href='#launch%d'>It runs the kernel of <u>launch %d</u>.</a></p>\n", first, first);
    return;
  }
  if (launch->loops)
    write_element(file, "<details open><summary>Loop nest</summary><pre>", launch->loops,
                  "</pre></details>\n");
  if (launch->source)
    write_element(file, "<details><summary>Source</summary><pre>", launch->source, "</pre></details>\n");
}

static void write_launch(FILE *file, const explanation *e, int index) {
  const hd_launch_report *launch = hd_explain_report_launch(e->report, index);
  fputs("<details>", file);
  write_row(file, e, index);
  fprintf(file, "<div class=more id=launch%d>", index); // a link to what is folded unfolds it
  write_element(file, "<p>Layers: ", launch->label, "</p>\n");
  for (const hd_rule_use *rule = launch->rules; rule < launch->rules + launch->rule_count; rule++) {
    write_element(file, "<p>Rule <b>", rule->name, "</b>, at ");
    write_element(file, "<code>", rule->file, "");
    fprintf(file, ":%d</code></p>\n", rule->line);
  }
  write_element(file, "<p class=faint><code>", launch->entry, "</code>: ");
  fprintf(file, "%.3g million operations, %.3g MB, %llu ", (double)launch->operations / 1e6,
          (double)launch->bytes / 1e6, (unsigned long long)launch->tasks);
  if (strcmp(e->report->device_id, "cpu") == 0)
    fputs(launch->tasks == 1 ? "task.</p>\n" : "tasks.</p>\n", file);
  else
    fprintf(file, "block%s of %llu threads, %llu bytes of shared memory.</p>\n",
            launch->tasks == 1 ? "" : "s", (unsigned long long)launch->threads,
            (unsigned long long)launch->shared_bytes);
  write_code(file, e->report, index);
  fputs("</div></details>\n", file);
}

void write_page(FILE *file, const explanation *e) {
  fputs(head, file);
  write_heading(file, e);
  fputs("<div class=plots>\n<section><h2>Roofline</h2>\n", file);
  write_roofline(file, e);
  fputs("</section>\n<section><h2>Time by layer</h2>\n", file);
  write_layers(file, e);
  fputs(
      "</section>\n</div>\n<h2>Launches</h2>\n"
      "<p class=faint>Open one for its rules, loop nest and source.</p>\n<div class=launches>\n"
      "<div class='row faint'><span></span><span class=name>layers</span><span>ms</span><span>share</span>"
      "<span>GFLOP/s</span><span>of peak</span><span>GB/s</span><span>of memory</span><span>registers</span>"
      "<span>spills</span></div>\n",
      file);
  for (int i = 0; i < e->report->launch_count; i++) write_launch(file, e, i);
  fputs("</div>\n</html>\n", file);
}
