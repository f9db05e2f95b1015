#include "store-list.h"

#include <dirent.h>

#include "query/source-stores.h"

#define DEPTH_MAX 2 /* of folders below the one that is named */
#define ENTRIES_MAX 4096
#define NAMED_MAX 3

struct search {
	struct store_list *list;
	struct output *out;
	size_t entries;
	size_t stores;
	size_t n_skipped;
	const char *skipped; /* the first few */
};

/* `status` is NULL for a file that is not there. */
static int add_file(struct store_list *list, const char *path, const struct stat *status,
		    struct error *err)
{
	struct file_id id = { status ? status->st_dev : 0, status ? status->st_ino : 0 };

	for (size_t i = 0; status && i < list->count; i++)
		if (list->files[i].device == id.device && list->files[i].inode == id.inode)
			return 0;
	if (list->count == STORES_MAX)
		return error_set(err, -E2BIG,
				 "More than %d stores, at %s; name fewer, or send them to a fleet",
				 STORES_MAX, path);
	list->files[list->count] = id;
	list->paths[list->count++] = path;
	return 0;
}

static int skip(struct search *search, const char *path)
{
	if (search->n_skipped++ < NAMED_MAX)
		search->skipped = output_format(search->out, "%s%s%s", search->skipped,
						search->skipped[0] ? ", " : "", path);
	return 0;
}

static int search_folder(struct search *search, const char *folder, unsigned depth,
			 struct error *err);

/* Only what is known to be no store is skipped: a file that cannot be read may be one. */
static int search_entry(struct search *search, const char *path, const char *name, unsigned depth,
			struct error *err)
{
	CLEANUP(store_reader_closep) struct store_reader *reader = NULL;
	struct stat status;

	/* rsync gives a hidden name to a file that it is still writing. */
	if (name[0] == '.' || streq(name, "lost+found"))
		return skip(search, path);
	if (stat(path, &status) < 0)
		return error_set(err, negative_errno(), "Cannot read %s: %m", path);
	if (S_ISDIR(status.st_mode) && depth < DEPTH_MAX)
		return search_folder(search, path, depth + 1, err);
	if (!S_ISREG(status.st_mode) || status.st_size == 0)
		return skip(search, path);

	int r = store_reader_open(path, NULL, &reader, err);

	if (r == -EMEDIUMTYPE)
		return skip(search, path);
	search->stores++;
	return r < 0 ? r : add_file(search->list, path, &status, err);
}

static int is_candidate(const struct dirent *entry)
{
	const char *name = entry->d_name;

	return !streq(name, ".") && !streq(name, "..") && !endswith(name, "-wal") &&
	       !endswith(name, "-shm");
}

static int search_folder(struct search *search, const char *folder, unsigned depth,
			 struct error *err)
{
	AUTO_FREE struct dirent **entries = NULL;
	int count = scandir(folder, &entries, is_candidate, versionsort), r = 0;

	if (count < 0)
		return error_set(err, negative_errno(), "Cannot read the folder %s: %m", folder);
	search->entries += count;
	if (search->entries > ENTRIES_MAX)
		r = error_set(err, -E2BIG,
			      "More than %d files, at %s; name a folder that holds just stores",
			      ENTRIES_MAX, folder);
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (r >= 0)
			r = search_entry(search,
					 output_format(search->out, "%s%s%s", folder,
						       endswith(folder, "/") ? "" : "/", name),
					 name, depth, err);
		free(entries[i]);
	}
	return r;
}

static int add_path(struct store_list *list, const char *path, struct output *out,
		    struct error *err)
{
	struct search search = { list, out, .skipped = "" };
	struct stat status;
	bool exists = stat(path, &status) == 0;

	list->several |= list->count > 0 || (exists && S_ISDIR(status.st_mode));
	if (!exists || !S_ISDIR(status.st_mode))
		return add_file(list, path, exists ? &status : NULL, err);

	int r = search_folder(&search, path, 0, err);

	if (r < 0)
		return r;
	if (search.stores == 0)
		return error_set(
			err, -ENOENT,
			"%s is a folder without a store in it or up to %d levels below; check the path",
			path, DEPTH_MAX);
	if (search.n_skipped > NAMED_MAX)
		search.skipped = output_format(out, "%s and %zu more", search.skipped,
					       search.n_skipped - NAMED_MAX);
	if (search.n_skipped > 0)
		output_warn(out, "Skipped what is hidden, too deep or no store: %s.",
			    search.skipped);
	return 0;
}

int store_list_read(struct store_list *list, const struct invocation *call, const char *option,
		    struct error *err)
{
	int r = option_value(call, option) ? 0 : add_path(list, call->store, call->out, err);

	for (size_t i = 0; r >= 0 && i < call->n_options; i++) {
		const struct given_option *given = &call->options[i];

		if (!streq(given->name, option))
			continue;
		if (given->value[0] == '\0')
			return error_set(err, -EINVAL, "--%s: The value is empty", option);
		r = add_path(list, given->value, call->out, err);
	}
	return r;
}

int store_list_open(const struct invocation *call, const char *option, struct source **ret,
		    struct error *err)
{
	struct store_list list = { 0 };
	int r = store_list_read(&list, call, option, err);

	return r < 0 ? r
		     : source_open_stores(list.paths, list.count, &call->out->notifier, ret, err);
}
