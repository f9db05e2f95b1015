#include "store/reader.h"

#include "base/array.h"
#include "base/clock.h"
#include "store/open.h"

const char *tier_name(uint32_t tier)
{
	static const char *const names[] = { "window", "5min", "1h", "1d" };

	return tier < ARRAY_SIZE(names) ? names[tier] : "unknown";
}

int64_t tier_period(enum tier tier)
{
	static const int64_t periods[N_TIERS] = { 0, 5 * USEC_PER_MINUTE, USEC_PER_HOUR,
						  USEC_PER_DAY };

	return periods[tier];
}

const char *run_kind_name(uint32_t kind)
{
	static const char *const names[] = { "daemon", "import", "record" };

	return kind < ARRAY_SIZE(names) ? names[kind] : "unknown";
}

int store_reader_open(const char *path, const struct notifier *notifier, struct store_reader **ret,
		      struct error *err)
{
	CLEANUP(store_reader_closep) struct store_reader *reader = calloc(1, sizeof(*reader));

	if (!reader)
		return error_oom(err);
	if (notifier)
		reader->notifier = *notifier;
	reader->warned = hashmap_make(sizeof(int64_t), sizeof(int64_t), HASHMAP_LIMIT_MAX);
	/* Opening explains a failure. */
	(void)stat(path, &reader->status);

	int r = open_for_reading(path, &reader->db, &reader->unlocked, err);

	/* Pages of blocks are read once, so keeping many would only take fresh memory. */
	if (r >= 0)
		r = database_script(&reader->db, "PRAGMA cache_size = -256", err);
	if (r < 0)
		return r;
	read_ahead_start(&reader->ahead, &reader->db);
	*ret = TAKE_PTR(reader);
	return 0;
}

void store_reader_close(struct store_reader *reader)
{
	if (!reader)
		return;
	read_ahead_stop(&reader->ahead);
	database_deinit(&reader->db);
	arena_deinit(&reader->texts);
	hashmap_deinit(&reader->warned);
	free(reader->runs);
	free(reader);
}

const char *store_reader_path(const struct store_reader *reader)
{
	return reader->db.path;
}

int reader_check_snapshot(const struct store_reader *reader, struct error *err)
{
	struct stat now;

	if (!reader->unlocked || stat(reader->db.path, &now) < 0 ||
	    (now.st_size == reader->status.st_size &&
	     timespec_nsec(&now.st_mtim) == timespec_nsec(&reader->status.st_mtim)))
		return 0;
	return error_set(
		err, -ESTALE,
		"%s changed while it was being read without its -wal and -shm files, which "
		"a plain sqlite3 deletes (use sqlite3 -readonly); try again",
		reader->db.path);
}

static void extend(struct store_extent *extent, const struct store_extent *part)
{
	extent->start = extent->blocks > 0 ? MIN(extent->start, part->start) : part->start;
	extent->end = extent->blocks > 0 ? MAX(extent->end, part->end) : part->end;
	extent->blocks += part->blocks;
	extent->bytes += part->bytes;
}

int store_summarize(struct store_reader *reader, struct store_summary *ret, struct error *err)
{
	AUTO_FINALIZE sqlite3_stmt *row = NULL;
	struct store_summary summary = { 0 };
	struct database *db = &reader->db;
	int r = database_prepare(db,
				 "SELECT tier, start_time, end_time, blocks, bytes FROM segments",
				 NULL, &row, err);

	while (r >= 0 && (r = database_step(db, row, err)) > 0) {
		uint64_t tier = sqlite3_column_int64(row, 0);
		struct store_extent segment = {
			.start = sqlite3_column_int64(row, 1),
			.end = sqlite3_column_int64(row, 2),
			.blocks = sqlite3_column_int64(row, 3),
			.bytes = sqlite3_column_int64(row, 4),
		};

		if (tier < N_TIERS) {
			extend(&summary.tiers[tier], &segment);
			extend(&summary.all, &segment);
		}
	}
	if (r >= 0)
		r = reader_check_snapshot(reader, err);
	if (r < 0)
		return r;
	summary.all.bytes = reader->status.st_size + database_log_size(db);
	summary.running = store_lock_held_by_daemon(database_log_path(db));
	*ret = summary;
	return 0;
}

static const char *copy_text(struct store_reader *reader, sqlite3_stmt *row, int column)
{
	const char *text = (const char *)sqlite3_column_text(row, column);

	return text ? arena_copy(&reader->texts, text, strlen(text)) : "";
}

static int add_run(struct store_reader *reader, sqlite3_stmt *row)
{
	const void *id = sqlite3_column_blob(row, 0);
	struct stored_run stored = {
		.run.kind = sqlite3_column_int(row, 1),
		.run.label = copy_text(reader, row, 2),
		.run.report = copy_text(reader, row, 3),
		.created = sqlite3_column_int64(row, 4),
		.updated = sqlite3_column_int64(row, 5),
		.start = sqlite3_column_int64(row, 6),
		.end = sqlite3_column_int64(row, 7),
		.windows = sqlite3_column_int64(row, 8),
	};

	if (id && sqlite3_column_bytes(row, 0) == sizeof(stored.run.id))
		memcpy(&stored.run.id, id, sizeof(stored.run.id));
	if (!stored.run.label || !stored.run.report ||
	    !ARRAY_RESERVE(reader->runs, reader->runs_capacity, reader->n_runs + 1))
		return -ENOMEM;
	reader->runs[reader->n_runs++] = stored;
	return 0;
}

static int load_runs(struct store_reader *reader, struct error *err)
{
	AUTO_FINALIZE sqlite3_stmt *row = NULL;
	int r = database_prepare(&reader->db,
				 "SELECT uuid, kind, label, report, created, updated, start_time,"
				 " end_time, windows FROM runs ORDER BY id",
				 NULL, &row, err);

	while (r >= 0 && (r = database_step(&reader->db, row, err)) > 0)
		if (add_run(reader, row) < 0)
			return error_oom(err);
	return r < 0 ? r : reader_check_snapshot(reader, err);
}

int store_runs(struct store_reader *reader, const struct stored_run **ret, size_t *ret_count,
	       struct error *err)
{
	int r = reader->n_runs == 0 ? load_runs(reader, err) : 0;

	if (r < 0) {
		reader->n_runs = 0;
		return r;
	}
	*ret = reader->runs;
	*ret_count = reader->n_runs;
	return 0;
}
