/*
 * ClickHouse's HTTP interface. Statements are made of constants and numbers only: whatever else
 * they need goes beside them, as data.
 *
 * Failures are -EAGAIN if another attempt may succeed, -EACCES for refused credentials or rights,
 * and -ENOENT for a missing database or table. No message holds a password.
 */
#pragma once

#include "base/array.h"
#include "base/cursor.h"
#include "base/error.h"

#define FLEET_DEFAULT_DATABASE "pmud"

struct fleet_address {
	const char *url;              /* http[s]://HOST[:PORT][/PATH][?database=NAME] */
	const char *credentials_file; /* of one line, USER:PASSWORD; or NULL */
	const char *ca_file;          /* trusted instead of the system's authorities; or NULL */
};

struct fleet_client;

/* Does not connect yet. */
int fleet_client_new(const struct fleet_address *address, struct fleet_client **ret,
		     struct error *err);
void fleet_client_free(struct fleet_client *client);
DEFINE_CLEANUP(struct fleet_client, fleet_client_free)

/* Without the database. */
const char *fleet_client_url(const struct fleet_client *client);
/* A name that needs no quotes. */
const char *fleet_client_database(const struct fleet_client *client);
/* Of the bodies of inserts so far, compressed. */
uint64_t fleet_client_bytes_sent(const struct fleet_client *client);

/* Whether a text may stand in a statement as the name of a database or a cluster. */
bool fleet_is_identifier(const char *text);

/* A statement that changes the schema. With `in_database` the database must exist. */
int fleet_execute(struct fleet_client *client, const char *sql, bool in_database,
		  struct error *err);

/* `into` is "table (columns)" and `rows` is RowBinary. On success every shard has its rows. */
int fleet_insert(struct fleet_client *client, const char *into, const struct buffer *rows,
		 struct error *err);

/* A temporary table with one column, `id`. */
struct fleet_ids {
	const char *name;
	const struct buffer *ids; /* of uint64_t */
};

/* The first column of every query. An error that the server appends to its rows lacks it. */
#define FLEET_SELECT "SELECT toUInt8(1) AS mark"

/* Reads one row, but for its mark. The caller checks the cursor afterwards. */
typedef int (*fleet_row_fn)(void *userdata, struct cursor *row, struct error *err);

/* Runs a query on every shard, or fails. After a failure, discard what `read_row` was given. */
int fleet_select(struct fleet_client *client, const char *sql, const struct fleet_ids *tables,
		 size_t n_tables, fleet_row_fn read_row, void *userdata, struct error *err);

/* The same for the server's system tables, whether the database exists or not. */
int fleet_select_system(struct fleet_client *client, const char *sql, fleet_row_fn read_row,
			void *userdata, struct error *err);
