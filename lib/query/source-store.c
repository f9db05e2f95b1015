/* One store as a source. */
#include "query/source.h"

static void close_store(void *reader)
{
	store_reader_close(reader);
}

static int scan(void *reader, const struct store_selection *range,
		UNUSED const struct scan_needs *needs, store_visit_fn visit, void *userdata,
		struct error *err)
{
	return store_scan(reader, range, visit, userdata, err);
}

static int lacks_windows(void *reader, const struct store_selection *range, struct error *err)
{
	return store_lacks_windows(reader, range, err);
}

static int list_runs(void *reader, const struct stored_run **ret, size_t *ret_count,
		     struct error *err)
{
	return store_runs(reader, ret, ret_count, err);
}

static int load_ledger(void *reader, struct ledger *ledger, struct error *err)
{
	return store_ledger(reader, ledger, err);
}

static int reopen(void *reader, const struct notifier *notifier, struct source **ret)
{
	return source_open_store(store_reader_path(reader), notifier, ret, NULL);
}

static const struct source_kind one_store = {
	.noun = "store",
	.close = close_store,
	.scan = scan,
	.lacks_windows = lacks_windows,
	.runs = list_runs,
	.ledger = load_ledger,
	.reopen = reopen,
};

int source_open_store(const char *path, const struct notifier *notifier, struct source **ret,
		      struct error *err)
{
	CLEANUP(store_reader_closep) struct store_reader *reader = NULL;
	struct store_summary summary;
	int r = store_reader_open(path, notifier, &reader, err);

	if (r >= 0)
		r = store_summarize(reader, &summary, err);
	return r < 0 ? r : source_new(&one_store, TAKE_PTR(reader), &summary, notifier, ret, err);
}
