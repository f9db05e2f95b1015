/* pmuctl sql: one SELECT over the selection, as a table, CSV or JSON. */
#include <math.h>

#include "base/array.h"
#include "base/text.h"
#include "report.h"
#include "sql/sql.h"

/* The answer is held until the store is closed. A value counts with what it takes to hold it. */
#define ANSWER_BYTES_MAX (256 * MIB)
#define TABLE_CELL_BYTES 256

enum form {
	FORM_TABLE,
	FORM_CSV,
	FORM_JSON,
};

struct answer {
	struct output *out;
	enum form form;
	sqlite3_stmt *row;
	int n_columns;
	uint64_t bytes;
	struct text_table table;
	json_object *names; /* the columns' */
	json_object *rows;
};

static void answer_deinit(struct answer *answer)
{
	table_deinit(&answer->table);
}

/* ---- Values ---- */

/* The fewest digits that give the same number back. People are spared the last ones of a sum. */
static char *real_text(double real, bool rounded)
{
	char text[32];

	for (int digits = rounded && fabs(real) < 1e9 ? 10 : 15; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, real);
		if (digits < 15 || strtod(text, NULL) == real)
			break;
	}
	return strdup(text);
}

/* A text with \x00 for its NULs; a blob with \xNN for every byte. */
static char *bytes_text(const uint8_t *bytes, size_t size, bool blob)
{
	struct buffer text = { 0 };

	if (!blob && size > 0 && !memchr(bytes, '\0', size))
		return must(strndup((const char *)bytes, size));
	for (size_t i = 0; i < size; i++) {
		char code[sizeof("\\xNN")];

		if (blob || bytes[i] == '\0')
			buffer_append(&text, code, sprintf(code, "\\x%02x", bytes[i]));
		else
			buffer_append(&text, &bytes[i], 1);
	}
	buffer_append(&text, "", 1);
	return must(text.failed ? NULL : text.data);
}

/* For the caller to free. */
static char *value_text(const struct answer *answer, int column, int type)
{
	if (type == SQLITE_FLOAT)
		return must(real_text(sqlite3_column_double(answer->row, column),
				      answer->form == FORM_TABLE));

	const uint8_t *bytes = sqlite3_column_blob(answer->row, column);

	return bytes_text(bytes, sqlite3_column_bytes(answer->row, column), type == SQLITE_BLOB);
}

static bool is_number(int type)
{
	return type == SQLITE_INTEGER || type == SQLITE_FLOAT;
}

/* ---- The three forms ---- */

/* A spreadsheet runs what starts like a formula, quoted or not. Tab and CR are escaped anyway. */
static void print_csv_text(struct output *out, const char *text)
{
	char first = text[strspn(text, " ")];

	output_print(out, STYLE_PLAIN, "\"%s", first != '\0' && strchr("=+-@", first) ? "'" : "");
	for (const char *quote; (quote = strchr(text, '"')); text = quote + 1)
		output_print(out, STYLE_PLAIN, "%.*s\"\"", (int)(quote - text), text);
	output_print(out, STYLE_PLAIN, "%s\"", text);
}

static void add_csv(struct answer *answer, int column, int type, const char *text)
{
	if (column > 0)
		output_print(answer->out, STYLE_PLAIN, ",");
	if (is_number(type))
		output_print(answer->out, STYLE_PLAIN, "%s", text);
	else if (type != SQLITE_NULL)
		print_csv_text(answer->out, text);
	if (column == answer->n_columns - 1)
		output_newline(answer->out);
}

static const char *json_key(const struct answer *answer, int column)
{
	return json_object_get_string(json_object_array_get_idx(answer->names, column));
}

static void add_json(struct answer *answer, json_object *row, int column, int type,
		     const char *text)
{
	const char *key = json_key(answer, column);
	double real = type == SQLITE_FLOAT ? strtod(text, NULL) : 0;

	if (type == SQLITE_NULL || !isfinite(real))
		json_set(row, key, NULL);
	else if (type == SQLITE_INTEGER)
		json_set(row, key, must(json_object_new_int64(strtoll(text, NULL, 10))));
	else if (type == SQLITE_FLOAT)
		json_set(row, key, must(json_object_new_double_s(real, text)));
	else
		json_set_text(row, key, text);
}

/* A column is one of numbers, which are never cut, until it has something else. */
static void add_cell(struct answer *answer, int column, int type, const char *text)
{
	if (type != SQLITE_NULL && !is_number(type))
		answer->table.columns[column].kind = COLUMN_NAME;
	table_cell(&answer->table, type == SQLITE_NULL ? "-" : text);
	answer->bytes += TABLE_CELL_BYTES + 3 * strlen(text);
}

static int add_row(struct answer *answer, struct error *err)
{
	json_object *row = answer->form == FORM_JSON ? json_append_object(answer->rows) : NULL;

	for (int i = 0; i < answer->n_columns; i++) {
		int type = sqlite3_column_type(answer->row, i);
		AUTO_FREE char *raw = value_text(answer, i, type);
		AUTO_FREE char *text = must(text_escape(raw, row ? TEXT_JSON : TEXT_LINE));

		answer->bytes += strlen(text) + 3;
		if (row) {
			add_json(answer, row, i, type, text);
			answer->bytes += 2 * (strlen(text) + strlen(json_key(answer, i))) + 64;
		} else {
			(answer->form == FORM_CSV ? add_csv : add_cell)(answer, i, type, text);
		}
		if (answer->bytes > ANSWER_BYTES_MAX)
			return error_set(
				err, -E2BIG,
				"The answer takes more than %s; use GROUP BY, LIMIT or a shorter range%s",
				format_size(ANSWER_BYTES_MAX).text,
				answer->form == FORM_CSV ? ""
							 : ", or --format csv, which takes less");
	}
	if (row)
		json_seal_last(answer->rows, output_json_flags(answer->out));
	return 0;
}

static int name_json_column(struct answer *answer, int column, const char *name, struct error *err)
{
	json_append_text(answer->names, name);
	for (int i = 0; i < column; i++)
		if (streq(json_key(answer, i), json_key(answer, column)))
			return error_set(
				err, -EINVAL,
				"Two columns are called '%s'; for JSON, rename one with AS",
				format_excerpt(name).text);
	return 0;
}

static int add_heading(struct answer *answer, struct error *err)
{
	int r = 0;

	if (answer->form == FORM_TABLE && answer->n_columns > TEXT_TABLE_COLUMNS_MAX)
		return error_set(
			err, -E2BIG,
			"A table shows at most %d columns; select fewer, or use --format csv",
			TEXT_TABLE_COLUMNS_MAX);
	answer->names = json_set_array(answer->out->json, "columns");
	answer->rows = json_set_array(answer->out->json, "rows");
	for (int i = 0; i < answer->n_columns && r >= 0; i++) {
		const char *name = must((void *)sqlite3_column_name(answer->row, i));

		if (answer->form == FORM_JSON)
			r = name_json_column(answer, i, name, err);
		else if (answer->form == FORM_TABLE)
			table_column(&answer->table, COLUMN_NUMBER, name);
		else if (answer->out->legend)
			add_csv(answer, i, SQLITE_TEXT, name);
	}
	return r;
}

/* ---- The verb ---- */

static void tell_of_scan(void *userdata, const struct query *query, const char *lacking)
{
	struct output *out = userdata;

	if (lacking)
		warn_empty(out, query, lacking);
	if (query->choice == EVENTS_SAMPLED)
		warn_of_samples(out, query, &(struct sample_sums){ 0 });
	else if (query->saw_rows)
		tell_of_missing(out, query);
	/* A statement may make several scans, so these would be the counts of only one. */
	json_object_object_del(out->json, "lost");
	json_object_object_del(out->json, "throttled");
}

static void advise(void *userdata, const char *message)
{
	struct output *out = userdata;

	if (!out->quiet)
		output_diagnose(message);
}

static int choose_form(const struct invocation *call, enum form *ret, struct error *err)
{
	static const char *const forms[] = {
		[FORM_TABLE] = "table", [FORM_CSV] = "csv", [FORM_JSON] = "json", NULL
	};
	struct output *out = call->out;
	unsigned form = out->json_mode != JSON_OFF ? FORM_JSON : FORM_TABLE;
	int r = option_choice(call, "format", forms, &form, err);

	if (r < 0)
		return r;
	if (form != FORM_JSON && out->json_mode != JSON_OFF)
		return error_set(err, -EINVAL, "--format %s does not go with --json", forms[form]);
	if (form == FORM_JSON && out->json_mode == JSON_OFF)
		out->json_mode = isatty(STDOUT_FILENO) ? JSON_PRETTY : JSON_SHORT;
	*ret = form;
	return 0;
}

static int run_sql(struct invocation *call, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	CLEANUP(sql_freep) struct sql *sql = NULL;
	CLEANUP(answer_deinit) struct answer answer = { .out = call->out, .table.out = call->out };
	int r = choose_form(call, &answer.form, err);

	if (r >= 0)
		r = invocation_open_source(call, &source, err);
	if (r < 0)
		return r;

	struct sql_options options = {
		.source = source,
		.selection = &call->selection,
		.advice = { advise, call->out },
		.scanned = tell_of_scan,
		.userdata = call->out,
	};

	r = sql_new(&options, call->arguments[0], &sql, err);
	if (r < 0)
		return r;
	answer.row = sql_statement(sql);
	answer.n_columns = sqlite3_column_count(answer.row);
	r = add_heading(&answer, err);
	while (r >= 0 && (r = sql_step(sql, err)) > 0)
		r = add_row(&answer, err);
	if (r >= 0)
		table_print(&answer.table);
	return r;
}

const struct verb verb_sql = {
	.name = "sql",
	.summary = "Run a SELECT over samples, frames, branches, memory and windows",
	.usage = "STATEMENT",
	.min_arguments = 1,
	.max_arguments = 1,
	.selects = true,
	.options =
		(const struct verb_option[]){
			{ "format", 0, "FORMAT", "table (default), csv or json" },
			{ 0 },
		},
	.run = run_sql,
};
