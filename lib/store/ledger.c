#include "store/ledger.h"

#include "base/array.h"
#include "store/reader.h"

/* ---- Sets of windows ---- */

void window_set_deinit(struct window_set *set)
{
	free(set->spans);
	*set = (struct window_set){ 0 };
}

bool window_set_add(struct window_set *set, struct window_span span)
{
	if (!ARRAY_RESERVE(set->spans, set->capacity, set->count + 1))
		return false;
	set->spans[set->count++] = span;
	return true;
}

static int compare_spans(const void *left, const void *right)
{
	const struct window_span *a = left, *b = right;

	return memcmp(&a->run, &b->run, sizeof(a->run)) ?: COMPARE(a->first, b->first);
}

void window_set_settle(struct window_set *set)
{
	size_t last = 0;

	if (set->count == 0)
		return;
	qsort(set->spans, set->count, sizeof(*set->spans), compare_spans);
	for (size_t i = 1; i < set->count; i++) {
		struct window_span *joined = &set->spans[last], next = set->spans[i];

		if (run_id_equal(&joined->run, &next.run) &&
		    (next.first <= joined->last || next.first - 1 == joined->last))
			joined->last = MAX(joined->last, next.last);
		else
			set->spans[++last] = next;
	}
	set->count = last + 1;
}

/* The last span of the run that starts by that window, or NULL. */
static const struct window_span *span_before(const struct window_set *set, struct run_id run,
					     int64_t window)
{
	size_t low = 0, high = set->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (compare_spans(&set->spans[middle], &(struct window_span){ run, window, 0 }) <=
		    0)
			low = middle + 1;
		else
			high = middle;
	}
	return low > 0 && run_id_equal(&set->spans[low - 1].run, &run) ? &set->spans[low - 1]
								       : NULL;
}

bool window_set_overlaps(const struct window_set *set, struct window_span span)
{
	const struct window_span *found = span_before(set, span.run, span.last);

	return found && found->last >= span.first;
}

bool window_set_covers(const struct window_set *set, struct window_span span)
{
	const struct window_span *found = span_before(set, span.run, span.first);

	return found && found->last >= span.last;
}

struct run_id_text run_id_format(struct run_id id)
{
	struct run_id_text hex;

	for (size_t i = 0; i < sizeof(id.bytes); i++)
		sprintf(hex.text + 2 * i, "%02x", id.bytes[i]);
	return hex;
}

bool run_id_parse(const char *text, struct run_id *ret)
{
	size_t digits = 2 * sizeof(ret->bytes);

	if (strspn(text, "0123456789abcdefABCDEF") != digits || text[digits] != '\0')
		return false;
	for (size_t i = 0; i < digits; i += 2)
		ret->bytes[i / 2] = strtoul((char[]){ text[i], text[i + 1], '\0' }, NULL, 16);
	return true;
}

/* ---- The ledger ---- */

void ledger_deinit(struct ledger *ledger)
{
	free(ledger->entries);
	*ledger = (struct ledger){ 0 };
}

static const char entries_sql[] =
	"WITH origins AS MATERIALIZED (SELECT id, hex(uuid) uuid,"
	"  coalesce(json_extract(copy, '$.origin'), hex(uuid)) origin,"
	"  coalesce(json_extract(copy, '$.created'), created) created,"
	"  json_extract(copy, '$.partial') partial FROM (SELECT id, uuid, created,"
	"  iif(kind = ?2 AND json_valid(report), report, '{}') copy FROM runs))"
	" SELECT b.id, s.id, b.first_serial, b.start_time, b.end_time, s.tier, s.kind = ?1,"
	"  partial, first_window, last_window, created, uuid, origin, s.thinned"
	" FROM coverage c CROSS JOIN blocks b ON b.id = c.block"
	" CROSS JOIN segments s ON s.id = b.segment CROSS JOIN origins o ON o.id = c.run"
	" ORDER BY c.block, c.run, c.first_window";

static bool read_entry(sqlite3_stmt *row, struct ledger_entry *ret)
{
	*ret = (struct ledger_entry){
		.block = sqlite3_column_int64(row, 0),
		.segment = sqlite3_column_int64(row, 1),
		.first_serial = sqlite3_column_int64(row, 2),
		.time = { sqlite3_column_int64(row, 3), sqlite3_column_int64(row, 4) },
		.tier = sqlite3_column_int(row, 5),
		.of_daemon = sqlite3_column_int(row, 6),
		.thinned = sqlite3_column_int(row, 13),
		.partial = sqlite3_column_int(row, 7),
		.windows.first = sqlite3_column_int64(row, 8),
		.windows.last = sqlite3_column_int64(row, 9),
		.created = sqlite3_column_int64(row, 10),
	};
	return ret->windows.first >= 0 && ret->windows.first <= ret->windows.last &&
	       ret->first_serial > 0 &&
	       run_id_parse((const char *)sqlite3_column_text(row, 11) ?: "", &ret->run) &&
	       run_id_parse((const char *)sqlite3_column_text(row, 12) ?: "", &ret->windows.run);
}

int ledger_load(struct database *db, struct ledger *ledger, struct error *err)
{
	AUTO_FINALIZE sqlite3_stmt *row = NULL;
	int r = database_run(db, "SELECT last_serial FROM tiers WHERE tier = 0", NULL,
			     &ledger->last_serial, err);

	if (r >= 0)
		r = database_prepare(db, entries_sql,
				     PARAMETERS(SQL_INTEGER(RUN_DAEMON), SQL_INTEGER(RUN_IMPORT)),
				     &row, err);
	while (r >= 0 && (r = database_step(db, row, err)) > 0) {
		if (!ARRAY_RESERVE(ledger->entries, ledger->capacity, ledger->count + 1))
			return error_oom(err);
		if (!read_entry(row, &ledger->entries[ledger->count++]))
			return database_error(db, SQLITE_CORRUPT, err);
	}
	return r;
}

int store_ledger(struct store_reader *reader, struct ledger *ledger, struct error *err)
{
	int r = ledger_load(&reader->db, ledger, err);

	return r < 0 ? r : reader_check_snapshot(reader, err);
}

struct ledger_block ledger_find(const struct ledger *ledger, int64_t block)
{
	size_t low = 0, high = ledger->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (ledger->entries[middle].block < block)
			low = middle + 1;
		else
			high = middle;
	}
	while (high < ledger->count && ledger->entries[high].block == block)
		high++;
	return (struct ledger_block){ high > low ? ledger->entries + low : NULL, high - low };
}
