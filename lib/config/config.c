#include "config/config.h"

#include <ctype.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/parse.h"
#include "config/keys.h"

#define FREQUENCY_MAX 100000
#define WORDS_MAX 256
#define SPACES " \t\r\n"

enum key_type {
	KEY_BOOLEAN, /* bool */
	KEY_NUMBER,  /* uint32_t */
	KEY_PERCENT, /* uint32_t, in parts per million */
	KEY_SIZE,    /* uint64_t */
	KEY_SHARE,   /* struct disk_share */
	KEY_SPAN,    /* int64_t */
	KEY_WINDOW,  /* int64_t */
	KEY_TEXT,    /* char * */
	KEY_PATH,    /* char * */
	KEY_WORDS,   /* struct word_list */
};

struct key {
	const char *section;
	const char *name;
	enum key_type type;
	size_t offset;
	const char *preset;
	uint64_t min;
	uint64_t max;
	char *(*find_preset)(void); /* for one that depends on the environment */
};

/* The first folder of a list that systemd sets, followed by `tail`. */
static char *below(const char *folders, const char *tail)
{
	char *path;

	return asprintf(&path, "%.*s%s", (int)strcspn(folders, ":"), folders, tail) < 0 ? NULL
											: path;
}

static const char *folder_from(const char *variable)
{
	const char *value = getenv(variable);

	return value && value[0] == '/' ? value : NULL;
}

static char *find_store(void)
{
	return below(folder_from("STATE_DIRECTORY") ?: "/var/lib/pmud", "/pmud.db");
}

static char *find_cache(void)
{
	const char *folder = folder_from("CACHE_DIRECTORY");

	if (folder)
		return below(folder, "");
	folder = folder_from("XDG_CACHE_HOME");
	if (folder)
		return below(folder, "/pmud");
	folder = folder_from("HOME");
	return folder ? below(folder, "/.cache/pmud") : strdup("");
}

/* clang-format off */
#define KEY(group, key, kind, field, ...) \
	{ group, key, KEY_##kind, offsetof(struct config, field), .preset = __VA_ARGS__ }

static const struct key keys[] = {
	KEY("Sampling", "Frequency", NUMBER, sampling.frequency, "49", 1, FREQUENCY_MAX),
	KEY("Sampling", "Window", WINDOW, sampling.window, "10s"),
	KEY("Sampling", "Event", TEXT, sampling.event, ""),
	KEY("Sampling", "ExtraEvents", WORDS, sampling.extra_events, ""),
	KEY("Sampling", "StackSize", SIZE, sampling.stack_size, "64K", KIB, MIB),
	KEY("Sampling", "BPF", BOOLEAN, sampling.bpf, "yes"),
	KEY("Sampling", "EventFiles", PATH, sampling.event_files, ""),
	KEY("Branches", "Enabled", BOOLEAN, branches.enabled, "yes"),
	KEY("Branches", "Frequency", NUMBER, branches.frequency, "19", 1, FREQUENCY_MAX),
	KEY("Branches", "Filter", TEXT, branches.filter, "any"),
	KEY("Branches", "Counters", WORDS, branches.counters, ""),
	KEY("Memory", "Enabled", BOOLEAN, memory.enabled, "yes"),
	KEY("Memory", "Frequency", NUMBER, memory.frequency, "49", 1, FREQUENCY_MAX),
	KEY("Memory", "Fetch", BOOLEAN, memory.fetch, "no"),
	KEY("Memory", "L3MissOnly", BOOLEAN, memory.l3_miss_only, "no"),
	KEY("Memory", "LoadLatency", NUMBER, memory.load_latency, "0", 0, UINT16_MAX),
	KEY("Counters", "Enabled", BOOLEAN, counters.enabled, "yes"),
	KEY("Counters", "Events", WORDS, counters.events, ""),
	KEY("Limits", "CPU", PERCENT, limits.cpu, "1%"),
	KEY("Exclude", "Unit", WORDS, exclude.units, ""),
	KEY("Exclude", "Cgroup", WORDS, exclude.cgroups, ""),
	KEY("Store", "Path", PATH, store.path, "", .find_preset = find_store),
	KEY("Store", "MaxSize", SIZE, store.max_size, "1G", 256 * KIB, 1024 * GIB),
	KEY("Store", "MaxAge", SPAN, store.max_age, "90d"),
	KEY("Store", "DetailAge", SPAN, store.detail_age, "48h"),
	KEY("Store", "KeepFree", SHARE, store.keep_free, "auto"),
	KEY("Symbols", "CacheDirectory", PATH, symbols.cache_directory, "",
	    .find_preset = find_cache),
	KEY("Symbols", "CacheSize", SIZE, symbols.cache_size, "256M", MIB, 1024 * GIB),
	KEY("Fleet", "URL", TEXT, fleet.url, ""),
	KEY("Fleet", "Labels", WORDS, fleet.labels, ""),
	KEY("Fleet", "CredentialsFile", PATH, fleet.credentials_file, ""),
	KEY("Fleet", "CAFile", PATH, fleet.ca_file, ""),
};
/* clang-format on */

static void *field_of(struct config *config, const struct key *key)
{
	return (char *)config + key->offset;
}

static void word_list_cut(struct word_list *list, size_t count)
{
	while (list->count > count) {
		list->count--;
		free(TAKE_PTR(list->items[list->count]));
	}
}

static int add_word(struct word_list *list, const char *word, size_t length, struct error *err)
{
	if (list->count == WORDS_MAX)
		return error_set(err, -E2BIG, "a list takes at most %d entries", WORDS_MAX);
	if (!ARRAY_RESERVE(list->items, list->capacity, list->count + 2))
		return error_oom(err);
	list->items[list->count] = strndup(word, length);
	if (!list->items[list->count])
		return error_oom(err);
	list->items[++list->count] = NULL;
	return 0;
}

static int set_words(struct word_list *list, const char *value, struct error *err)
{
	size_t before = list->count;

	if (*value == '\0')
		word_list_cut(list, 0);
	while (*(value += strspn(value, SPACES))) {
		size_t length = strcspn(value, SPACES);
		int r = add_word(list, value, length, err);

		if (r < 0) {
			word_list_cut(list, before);
			return r;
		}
		value += length;
	}
	return 0;
}

static int set_text(const struct key *key, char **field, const char *value, struct error *err)
{
	char *copy = *value == '\0' && key->find_preset ? key->find_preset() : strdup(value);

	if (!copy)
		return error_oom(err);
	free(*field);
	*field = copy;
	return 0;
}

static int set_path(const struct key *key, char **field, const char *value, struct error *err)
{
	if (value[0] == '~')
		return error_set(
			err, -EINVAL,
			"\"%s\" starts with ~, which only a shell expands; give the full path",
			format_excerpt(value).text);
	return set_text(key, field, value, err);
}

static int set_number(const struct key *key, uint32_t *field, const char *value, struct error *err)
{
	uint64_t number;
	int r = parse_unsigned(value, key->min, key->max, &number, err);

	if (r >= 0)
		*field = number;
	return r;
}

static int set_size(const struct key *key, uint64_t *field, const char *value, struct error *err)
{
	uint64_t size;
	int r = parse_size(value, &size, err);

	if (r < 0)
		return r;
	if (size < key->min || size > key->max)
		return error_set(err, -ERANGE, "\"%s\" is not a size from %s to %s",
				 format_excerpt(value).text, format_size(key->min).text,
				 format_size(key->max).text);
	*field = size;
	return 0;
}

static int set_share(struct disk_share *field, const char *value, struct error *err)
{
	const char *start = value + strspn(value, SPACES), *sign = strchr(value, '%');
	size_t length = strcspn(start, SPACES);
	AUTO_FREE char *digits = strndup(value, strcspn(value, "%"));
	uint64_t number;

	if (!digits)
		return error_oom(err);
	if (length == strlen("auto") && strncasecmp(start, "auto", length) == 0 &&
	    start[length + strspn(start + length, SPACES)] == '\0')
		*field = (struct disk_share){ .bytes = GIB, .percent = 5 };
	else if (!sign && parse_size(value, &number, NULL) >= 0)
		*field = (struct disk_share){ .bytes = number };
	else if (sign && sign[1 + strspn(sign + 1, SPACES)] == '\0' &&
		 parse_unsigned(digits, 0, 99, &number, NULL) >= 0)
		*field = (struct disk_share){ .percent = number };
	else
		return error_set(
			err, -EINVAL,
			"\"%s\" is not a size such as 2G, a share from 0%% to 99%%, or auto",
			format_excerpt(value).text);
	return 0;
}

static bool has_bare_m(const char *text)
{
	for (const char *at = text; (at = strchr(at, 'm')); at++)
		if (at > text && !isalpha((unsigned char)at[-1]) && !isalpha((unsigned char)at[1]))
			return true;
	return false;
}

/* "MaxAge=90" would silently keep 90 seconds of history, and "MaxAge=3m" three minutes. */
static int set_span(int64_t *field, const char *value, struct error *err)
{
	int64_t span;
	int r = parse_span(value, &span, err);

	if (r < 0)
		return r;
	if (span != 0 && value[strspn(value, "0123456789." SPACES)] == '\0')
		return error_set(err, -EINVAL, "\"%s\" needs a unit, as in 48h or 90d",
				 format_excerpt(value).text);
	if (has_bare_m(value))
		return error_set(err, -EINVAL, "\"%s\" is ambiguous; for m, write min or months",
				 format_excerpt(value).text);
	*field = span;
	return 0;
}

static int set_window(int64_t *field, const char *value, struct error *err)
{
	int64_t span;
	int r = parse_span(value, &span, err);

	if (r < 0)
		return r;
	if (span < 100 * USEC_PER_MSEC || 5 * USEC_PER_MINUTE % span != 0)
		return error_set(err, -ERANGE,
				 "\"%s\" must divide five minutes and be at least 100ms, as 500ms, "
				 "1s, 10s and 1min do",
				 format_excerpt(value).text);
	*field = span;
	return 0;
}

static int set(struct config *config, const struct key *key, const char *value, struct error *err)
{
	void *field = field_of(config, key);

	if (value[strspn(value, SPACES)] == '\0')
		value = key->preset;
	switch (key->type) {
	case KEY_BOOLEAN:
		return parse_boolean(value, field, err);
	case KEY_NUMBER:
		return set_number(key, field, value, err);
	case KEY_PERCENT:
		return parse_percent(value, field, err);
	case KEY_SIZE:
		return set_size(key, field, value, err);
	case KEY_SHARE:
		return set_share(field, value, err);
	case KEY_SPAN:
		return set_span(field, value, err);
	case KEY_WINDOW:
		return set_window(field, value, err);
	case KEY_PATH:
		return set_path(key, field, value, err);
	case KEY_TEXT:
		return set_text(key, field, value, err);
	default:
		return set_words(field, value, err);
	}
}

int config_init(struct config *config, struct error *err)
{
	int r = 0;

	*config = (struct config){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(keys) && r >= 0; i++)
		r = set(config, &keys[i], "", err);
	return r;
}

void config_deinit(struct config *config)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		void *field = field_of(config, &keys[i]);

		if (keys[i].type == KEY_TEXT || keys[i].type == KEY_PATH)
			freep(field);
		if (keys[i].type == KEY_WORDS) {
			word_list_cut(field, 0);
			free(((struct word_list *)field)->items);
		}
	}
	for (size_t i = 0; i < config->n_lines; i++) {
		free(config->lines[i].place);
		free(config->lines[i].key);
		free(config->lines[i].value);
	}
	free(config->lines);
	*config = (struct config){ 0 };
}

/* With `name` NULL, the section's first key. */
static const struct key *find_key(const char *section, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (strcasecmp(keys[i].section, section) == 0 &&
		    (!name || strcasecmp(keys[i].name, name) == 0))
			return &keys[i];
	return NULL;
}

int config_check_section(const char *section, struct error *err)
{
	struct error names = { "" };

	if (find_key(section, NULL))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (find_key(keys[i].section, NULL) == &keys[i])
			error_format(&names, "%s [%s]", names.message, keys[i].section);
	return error_set(err, -EINVAL, "unknown section [%s]; the sections are%s",
			 format_excerpt(section).text, names.message);
}

int config_check_key(const char *section, const char *key, struct error *err)
{
	struct error names = { "" };

	if (find_key(section, key))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (strcasecmp(keys[i].section, section) == 0)
			error_format(&names, "%s %s=", names.message, keys[i].name);
	return error_set(err, -EINVAL, "unknown key \"%s\" in [%s], which takes%s",
			 format_excerpt(key).text, format_excerpt(section).text, names.message);
}

int config_set(struct config *config, const char *section, const char *key, const char *value,
	       struct error *err)
{
	const struct key *found = find_key(section, key);

	return found ? set(config, found, value, err) : config_check_key(section, key, err);
}
