/*
 * The model's entries and rows as the columns of schema/clickhouse/tables.sql, in RowBinary. Fields
 * that digests do not have are left out.
 */
#pragma once

#include "base/array.h"
#include "base/clock.h"
#include "profile/layout.h"

#define FLEET_PERIOD_USEC (5 * USEC_PER_MINUTE)

/* Beside the values of enum table, in the column `part`. */
#define PART_ENDS 64

/* Strings are no entries in a fleet, so their place has what all frames of a function share. */
#define KIND_FUNCTION KIND_STRING

struct fleet_column {
	const char *name;
	struct column field;
	uint8_t width; /* in bytes; an id takes 8, and a string its length and its bytes */
};

struct fleet_table {
	const char *name; /* for rows: of their part, and of their nested columns */
	const struct fleet_column *columns;
	size_t n_columns;
};

/*
 * What follows `day` and `id`. The one column of a stack is the ids of its frames, and a frame ends
 * in one more column, `func`.
 */
extern const struct fleet_table fleet_entry_tables[N_KINDS];

/* The arrays of `counts`, in its order. A row's event and task are not among them. */
extern const struct fleet_table fleet_row_tables[N_TABLES];

/* Appends "a, b, c": all columns of a kind of entry that follow `id`. */
void fleet_entry_columns(struct buffer *sql, enum kind kind);

/* The id of an entry, from the RowBinary of those columns; never 0. */
uint64_t fleet_id(const void *columns, size_t size);
