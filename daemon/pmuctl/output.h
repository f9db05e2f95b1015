/*
 * A verb's answer. It is gathered here and written only once the verb has succeeded and closed the
 * store, so a failure is one line and nothing else, and a pager holds no snapshot. Whatever passes
 * through these functions, json.h or table.h is escaped: verbs never do that themselves.
 */
#pragma once

#include <json-c/json.h>

#include "base/arena.h"
#include "base/error.h"
#include "terminal.h"

enum json_mode {
	JSON_OFF,
	JSON_SHORT,
	JSON_PRETTY,
};

enum style {
	STYLE_PLAIN,
	STYLE_STRONG,
	STYLE_HEADING,
	STYLE_FAINT,
	STYLE_GOOD,
	STYLE_BAD,
	STYLE_CHART,
};

struct output {
	enum json_mode json_mode; /* unless it is off, `json` is written and the text is not */
	bool pager;
	bool legend;
	bool utc;
	bool quiet;
	const char *done; /* a change that stands even if the answer cannot be written, or NULL */
	struct terminal terminal;
	json_object *json;        /* the root, which gets "version" and "warnings" by itself */
	struct notifier notifier; /* turns the library's notices into warnings */

	json_object *warnings;
	FILE *stream;
	char *text;
	size_t size;
	struct arena strings;
};

/* For allocations that only serve presentation: if one fails, pmuctl says so and exits. */
void *must(void *allocated) __attribute__((returns_nonnull));

void output_init(struct output *out);
void output_deinit(struct output *out);

/* What json-c is told when it writes the answer. */
int output_json_flags(const struct output *out);

/* Writes the answer, through a pager if it needs one, and then the warnings. */
int output_finish(struct output *out, struct error *err);

/* Writes one line to stderr at once. Any thread may call this and output_warn(). */
void output_diagnose(const char *message);

/* Goes to stderr and into the JSON. A warning that was already given is dropped. */
void output_warn(struct output *out, const char *format, ...) PRINTF(2, 3);

/* A string that lasts as long as `out`. */
const char *output_format(struct output *out, const char *format, ...) PRINTF(2, 3);

/* Part of a line; a whole line; the end of a line. A "\n" in the text does not end one. */
void output_print(struct output *out, enum style style, const char *format, ...) PRINTF(3, 4);
void output_line(struct output *out, enum style style, const char *format, ...) PRINTF(3, 4);
void output_newline(struct output *out);

/* Prose, broken at spaces to fit the terminal. Lines after the first are indented. */
void output_paragraph(struct output *out, enum style style, unsigned indent, const char *text);

/* The text, escaped and cut to that many columns with an ellipsis. It lasts as long as `out`. */
const char *output_fit(struct output *out, const char *text, size_t columns);

/* `fancy` where the terminal takes UTF-8, else `plain`. */
static inline const char *output_glyph(const struct output *out, const char *fancy,
				       const char *plain)
{
	return out->terminal.unicode ? fancy : plain;
}
