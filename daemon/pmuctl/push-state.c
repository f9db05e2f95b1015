/* The file is a checksum of the rest, a day, a count and so many known keys; then the bookmark. */
#include "push-state.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/file.h"
#include "destination.h"
#include "fleet/columns.h"

#define STATE_BYTES_MAX (64 * MIB)

void push_state_deinit(struct push_state *state)
{
	closep(&state->lock);
	free(state->path);
	bookmark_deinit(&state->bookmark);
	fleet_known_deinit(&state->known);
}

static bool print_default_folder(struct buffer *path)
{
	static const char *const places[][2] = {
		{ "STATE_DIRECTORY", "" },
		{ "XDG_STATE_HOME", "/pmud" },
		{ "HOME", "/.local/state/pmud" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		const char *folders = getenv(places[i][0]);

		if (folders && folders[0] == '/') {
			buffer_print(path, "%.*s%s", (int)strcspn(folders, ":"), folders,
				     places[i][1]);
			return true;
		}
	}
	return false;
}

/* Makes every folder on the way to a file. */
static int make_parents(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';

		int r = mkdir(path, 0700) < 0 && errno != EEXIST ? negative_errno() : 0;

		*slash = '/';
		if (r < 0)
			return r;
	}
	return 0;
}

int push_state_lock(struct push_state *state, const char *folder, const char *store, uint64_t fleet,
		    struct error *err)
{
	CLEANUP(buffer_deinit) struct buffer path = { 0 };
	AUTO_FREE char *real = realpath(store, NULL);

	if (!real)
		return error_set(err, negative_errno(), "Cannot open %s: %m", store);
	if (folder)
		buffer_print(&path, "%s", folder);
	else if (!print_default_folder(&path))
		return error_set(
			err, -EINVAL,
			"$HOME is not set, so there is no place to note what was pushed; give --state DIR");
	buffer_print(&path, "/push-%016" PRIx64 "-%016" PRIx64, fleet_id(real, strlen(real)),
		     fleet);
	state->store = store;
	state->path = strdup(buffer_text(&path));
	buffer_print(&path, ".lock");
	if (!state->path || path.failed)
		return error_oom(err);

	int r = make_parents(state->path);

	if (r >= 0)
		state->lock = open(buffer_text(&path), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (r >= 0 && (state->lock < 0 || flock(state->lock, LOCK_EX | LOCK_NB) < 0))
		r = negative_errno();
	if (r == -EWOULDBLOCK)
		return error_set(err, -EBUSY, "Another push of %s is running; try again after it",
				 store);
	if (r < 0)
		return error_set(err, r,
				 "Cannot write to %s: %s; name another folder with --state DIR",
				 state->path, strerror(-r));
	return 0;
}

static int parse(struct push_state *state, char *data, size_t size)
{
	struct cursor cursor = cursor_make(data, size);
	uint64_t checksum = cursor_u64(&cursor);

	if (cursor.failed || checksum != fleet_id(cursor.at, cursor.left))
		return -EBADMSG;
	state->known.day = cursor_u32(&cursor);
	for (uint32_t count = cursor_u32(&cursor); count > 0 && !cursor.failed; count--)
		if (!hashmap_ensure(&state->known.keys, &(uint64_t){ cursor_u64(&cursor) }, NULL))
			return -ENOMEM;

	int r = cursor.failed ? -EBADMSG
			      : bookmark_parse(&state->bookmark, data + size - cursor.left, NULL);

	if (r >= 0)
		state->checksum = checksum;
	return r;
}

void push_state_read(struct push_state *state, const struct notifier *notifier)
{
	AUTO_FREE char *data = NULL;
	size_t size = 0;
	int r = file_read(AT_FDCWD, state->path, STATE_BYTES_MAX, &data, &size);

	if (r >= 0)
		r = parse(state, data, size);
	if (r >= 0 || r == -ENOENT)
		return;
	notify(notifier,
	       "Cannot use %s (%s), so everything is pushed again. Nothing will count twice.",
	       state->path, r == -EBADMSG ? "it is damaged" : strerror(-r));
	fleet_known_deinit(&state->known);
	bookmark_deinit(&state->bookmark);
	state->bookmark = (struct bookmark){ 0 };
}

static bool encode(const struct push_state *state, char **ret, size_t *ret_size)
{
	const struct hashmap *keys = &state->known.keys;
	FILE *file = open_memstream(ret, ret_size);

	if (!file)
		return false;
	fwrite(&state->known.day, sizeof(state->known.day), 1, file);
	fwrite(&keys->count, sizeof(keys->count), 1, file);
	if (keys->count > 0)
		fwrite(keys->entries, keys->entry_size, keys->count, file);
	bookmark_write(&state->bookmark, file);

	bool complete = !ferror(file);

	return fclose(file) == 0 && complete;
}

int push_state_save(struct push_state *state, struct error *err)
{
	CLEANUP(destination_deinit) struct destination destination = { 0 };
	AUTO_FREE char *data = NULL;
	size_t size = 0;

	if (!encode(state, &data, &size))
		return error_oom(err);

	uint64_t checksum = fleet_id(data, size);

	if (checksum == state->checksum)
		return 0;

	int r = destination_open(&destination, state->path, state->store, err);

	if (r >= 0) {
		fwrite(&checksum, sizeof(checksum), 1, destination.file);
		fwrite(data, 1, size, destination.file);
		r = destination_commit(&destination, err);
	}
	if (r < 0)
		return error_set(err, r, "%s. The next push will repeat what this one sent",
				 err->message);
	state->checksum = checksum;
	return 0;
}
