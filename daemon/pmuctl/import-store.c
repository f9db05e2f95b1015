#include "import-store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "present.h"
#include "progress-bar.h"
#include "store/merge.h"

#define SQLITE_MAGIC "SQLite format 3"

struct store_import {
	struct source *source;
	struct ledger ledger;
	struct store_writer *writer;
	struct merger *merger;
	struct progress_bar bar;
};

static void store_import_deinit(struct store_import *import)
{
	progress_bar_clear(&import->bar);
	merger_freep(&import->merger);
	store_writer_closep(&import->writer);
	ledger_deinit(&import->ledger);
	source_closep(&import->source);
}

bool import_is_store(const char *path)
{
	char start[sizeof(SQLITE_MAGIC)];
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return false;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
	       memcmp(start, SQLITE_MAGIC, sizeof(start)) == 0;
}

static int skip_block(UNUSED void *userdata, UNUSED const struct stored_block *stored,
		      UNUSED struct error *err)
{
	return 0;
}

static int merge_block(void *userdata, const struct stored_block *stored, struct error *err)
{
	struct store_import *import = userdata;

	return merger_add(import->merger, stored, ledger_find(&import->ledger, stored->id), false,
			  err);
}

static int merge(struct store_import *import, const struct invocation *call, const char *path,
		 struct merged *ret, struct error *err)
{
	struct store_selection all = { INT64_MIN, INT64_MAX, TABLE_BIT(TABLE_TOTALS),
				       .coarsest = TIER_WINDOW };
	int r = source_open_store(path, &call->out->notifier, &import->source, err);

	if (r < 0)
		return r;
	source_watch(import->source, progress_bar_listener(&import->bar));
	/* A quick pass tells the progress of the long one how many blocks there are. */
	r = source_scan(import->source, &all, NULL, skip_block, NULL, err);
	all.tables = TABLES_ALL;
	if (r >= 0)
		r = source_ledger(import->source, &import->ledger, err);
	if (r >= 0)
		r = store_writer_open(call->store, RUN_IMPORT, &import->writer, err);
	if (r >= 0)
		r = merger_new(import->writer, path, &import->merger, err);
	if (r >= 0)
		r = source_scan(import->source, &all, NULL, merge_block, import, err);
	return r < 0 ? r : merger_commit(import->merger, ret, err);
}

static void show(struct output *out, const struct merged *merged)
{
	out->done = "The store was imported all the same";
	json_set_time(out, out->json, "since", merged->time.start);
	json_set_time(out, out->json, "until", merged->time.end);
	output_print(out, STYLE_PLAIN, "Imported %s sample%s as %s",
		     format_count(merged->samples).text, merged->samples == 1 ? "" : "s",
		     format_range(out, merged->time.start, merged->time.end));
	if (merged->known_samples > 0)
		output_print(out, STYLE_PLAIN, "; the store had the other %s",
			     format_count(merged->known_samples).text);
	output_newline(out);
}

int import_store(struct invocation *call, const char *path, struct error *err)
{
	struct output *out = call->out;
	CLEANUP(store_import_deinit)
	struct store_import import = { .bar = progress_bar_make(out, "Importing") };
	struct merged merged;

	if (option_value(call, "at") || option_value(call, "symfs"))
		return error_set(
			err, -EINVAL,
			"%s is a store, which has its times and names; leave out --at and --symfs",
			path);

	int r = merge(&import, call, path, &merged, err);

	if (r < 0)
		return r;
	json_set_bool(out->json, "imported", merged.blocks > 0);
	json_set_count(out->json, "samples", merged.samples);
	json_set_count(out->json, "known_samples", merged.known_samples);
	if (merged.blocks > 0)
		show(out, &merged);
	else if (import.ledger.count == 0)
		output_warn(out, "%s is empty; nothing was added", path);
	else
		output_warn(out, "%s is already in %s; nothing was added", path, call->store);
	return 0;
}
