/* The totals of a range: which hosts recorded which events, and when. */
#include "fleet/columns.h"
#include "fleet/sums.h"

struct survey {
	struct sums *sums;
	struct names *names;
	int64_t period;
	uint64_t amount; /* of that period so far, towards the peak */
};

/* The start and the length of a stretch are no sums. */
static bool is_sum(const struct fleet_column *column)
{
	return column->field.offset >= offsetof(struct total_row, count) &&
	       column->field.offset != offsetof(struct total_row, length_usec);
}

/* Reads the period, a host, the event and a stretch's ends. */
static struct total_row *add_stretch(struct survey *survey, struct cursor *row, int64_t recorded)
{
	int64_t period = cursor_u32(row) * USEC_PER_SEC;
	struct summed_key key = { { period, period + FLEET_PERIOD_USEC },
				  names_refer(survey->names, KIND_HOST, cursor_u64(row)),
				  recorded };
	struct total_row *total = sums_add_row(survey->sums, key, TABLE_TOTALS);

	if (!total)
		return NULL;
	total->event = names_refer(survey->names, KIND_EVENT, cursor_u64(row));

	/* A host may send any numbers, and the query layer adds and subtracts times. */
	int64_t start = (int64_t)cursor_u64(row), end = (int64_t)cursor_u64(row);

	total->start = MIN(MAX(start, period - USEC_PER_DAY), period + USEC_PER_DAY);
	total->length_usec =
		MIN(MAX(end, total->start + 1), period + 2 * USEC_PER_DAY) - total->start;
	if (period != survey->period)
		survey->amount = 0;
	survey->period = period;
	return total;
}

static int read_period(void *userdata, struct cursor *row, struct error *err)
{
	const struct fleet_table *table = &fleet_row_tables[TABLE_TOTALS];
	struct survey *survey = userdata;
	struct total_row *total = add_stretch(survey, row, 0);

	if (!total)
		return error_oom(err);
	for (size_t i = 0; i < table->n_columns; i++)
		if (is_sum(&table->columns[i]))
			column_set(&table->columns[i].field, total, cursor_u64(row));

	uint64_t nsec = MIN(total->busy_usec, UINT64_MAX / NSEC_PER_USEC) * NSEC_PER_USEC;

	survey->amount = add_saturating(survey->amount, MAX(total->weight, nsec));
	survey->sums->peak = MAX(survey->sums->peak, survey->amount);
	return 0;
}

/* Stretches that start and end in the same seconds become one, so most of a period's do. */
static int survey_periods(struct survey *survey, const struct scope *scope, struct error *err)
{
	const struct fleet_table *table = &fleet_row_tables[TABLE_TOTALS];
	CLEANUP(buffer_deinit) struct buffer columns = { 0 };

	buffer_print(&columns,
		     "toUInt32(period) AS p, min(host) AS h, event, min(totals.start) AS s,"
		     " max(totals.start + toInt64(totals.length_usec)) AS e");
	for (size_t i = 0; i < table->n_columns; i++)
		if (is_sum(&table->columns[i]))
			buffer_print(&columns, ", sum(totals.%s) AS c%zu", table->columns[i].name,
				     i);

	struct scope_query query = {
		.columns = buffer_text(&columns),
		.joined = "ARRAY JOIN totals",
		.rows = "part = 'totals'",
		.rest = "GROUP BY p, event, intDiv(totals.start, 1000000),"
			" intDiv(totals.start + toInt64(totals.length_usec), 1000000)"
			" ORDER BY p, s, event",
	};

	return scope_select(scope, &query, read_period, survey, err);
}

static int read_presence(void *userdata, struct cursor *row, struct error *err)
{
	int64_t recorded = (int64_t)(cursor_u64(row) & INT64_MAX);

	return add_stretch(userdata, row, recorded) ? 0 : error_oom(err);
}

/* Any stretch of the host's will do: it is covered already, and adds nothing. */
static int survey_hosts(struct survey *survey, const struct scope *scope, struct error *err)
{
	struct scope_query query = {
		.columns =
			"sum(totals.length_usec) AS usec, toUInt32(min(period)) AS p, host, event,"
			" argMin(totals.start, period) AS s, s + 1 AS e",
		.joined = "ARRAY JOIN totals",
		.rows = "part = 'totals'",
		.rest = "GROUP BY host, event ORDER BY p, host, event",
	};

	return scope_select(scope, &query, read_presence, survey, err);
}

/* A block must hold its stretches, and keep its middle, by which it belongs to a step of time. */
static void widen_to_stretches(struct block *block)
{
	int64_t margin = 0;

	HASHMAP_FOREACH(const struct total_row, total, &block->tables[TABLE_TOTALS]) {
		margin = MAX(margin, block->start - total->start);
		margin = MAX(margin, total->start + (int64_t)total->length_usec - block->end);
	}
	block->start -= margin;
	block->end += margin;
}

int sums_survey(struct sums *sums, struct scope *scope, struct error *err)
{
	struct survey survey = { .sums = sums, .names = scope->names };
	int r = survey_periods(&survey, scope, err) ?: survey_hosts(&survey, scope, err);

	HASHMAP_FOREACH(struct summed_block, summed, &sums->blocks)
		widen_to_stretches(&summed->block);
	return r;
}
