#include "query/selection.h"

#include <fnmatch.h>
#include <strings.h>

#include "base/array.h"
#include "profile/workload.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define COMM_LENGTH_MAX 15 /* the kernel cuts thread names there */
#define ID_PREFIX_MIN 4    /* or the name "db" would select every id that starts so */

const char *key_name(enum key key)
{
	static const char *const names[N_KEYS] = {
		[KEY_PID] = "pid",
		[KEY_TID] = "tid",
		[KEY_UID] = "uid",
		[KEY_CPU] = "cpu",
		[KEY_COMM] = "comm",
		[KEY_EXE] = "exe",
		[KEY_UNIT] = "unit",
		[KEY_CGROUP] = "cgroup",
		[KEY_CONTAINER] = "container",
		[KEY_POD] = "pod",
		[KEY_NAMESPACE] = "namespace",
		[KEY_HOSTNAME] = "hostname",
		[KEY_HOST] = "host",
		[KEY_LABEL] = "label",
		[KEY_MODE] = "mode",
		[KEY_EVENT] = "event",
		[KEY_SYMBOL] = "symbol",
		[KEY_BINARY] = "binary",
		[KEY_BUILD] = "build",
		[KEY_LINE] = "line",
		[KEY_TIME] = "time",
	};

	return names[key];
}

const char *path_base(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash && slash[1] != '\0' ? slash + 1 : path;
}

void selection_deinit(struct selection *selection)
{
	for (enum key key = 0; key < N_KEYS; key++) {
		free(selection->filters[key].values);
		id_list_deinit(&selection->filters[key].ids);
	}
	*selection = SELECTION_ALL;
}

static bool is_hex(const char *text)
{
	return text[strspn(text, HEX_DIGITS)] == '\0';
}

int selection_add(struct selection *selection, enum key key, const char *value, struct error *err)
{
	struct filter *filter = &selection->filters[key];

	if (value[0] == '\0')
		return error_set(err, -EINVAL, "The value is empty");
	if (key == KEY_MODE && strcasecmp(value, "user") != 0 && strcasecmp(value, "kernel") != 0)
		return error_set(err, -EINVAL, "'%s' is not a mode; use user or kernel",
				 format_excerpt(value).text);
	if (key == KEY_BUILD && !is_hex(value))
		return error_set(err, -EINVAL,
				 "'%s' is not a build id; give its first hexadecimal digits",
				 format_excerpt(value).text);
	if (key == KEY_LABEL && (value[0] == '=' || !strchr(value, '=')))
		return error_set(err, -EINVAL,
				 "'%s' is not a label; use KEY=VALUE, such as role=web",
				 format_excerpt(value).text);
	if (!ARRAY_RESERVE(filter->values, filter->capacity, filter->count + 1))
		return error_oom(err);
	if (key_is_number(key)) {
		int r = parse_id_list(value, &filter->ids, err);

		if (r < 0)
			return r;
	}
	filter->values[filter->count++] = value;
	return 0;
}

bool selection_accepts_number(const struct selection *selection, enum key key, uint32_t number)
{
	return !selection_has(selection, key) ||
	       id_list_contains(&selection->filters[key].ids, number);
}

/* A cgroup stands for those below it too. Slashes at either end make no difference. */
static bool is_in_cgroup(const char *cgroup, const char *wanted)
{
	size_t length;

	if (cgroup[0] == '\0')
		return false;
	cgroup += strspn(cgroup, "/");
	wanted += strspn(wanted, "/");
	length = strlen(wanted);
	while (length > 0 && wanted[length - 1] == '/')
		length--;
	return length == 0 || (strncmp(cgroup, wanted, length) == 0 &&
			       (cgroup[length] == '\0' || cgroup[length] == '/'));
}

static bool text_matches(enum key key, const char *text, const char *wanted)
{
	const char *rest = startswith(text, wanted);

	if (rest && rest[0] == '\0')
		return true;
	switch (key) {
	case KEY_COMM:
		return strlen(text) == COMM_LENGTH_MAX && startswith(wanted, text);
	case KEY_EXE:
	case KEY_BINARY:
		return streq(path_base(text), wanted);
	case KEY_UNIT:
		return rest && streq(rest, ".service");
	case KEY_CGROUP:
		return is_in_cgroup(text, wanted);
	case KEY_BUILD:
		return strncasecmp(text, wanted, strlen(wanted)) == 0;
	case KEY_HOSTNAME:
	case KEY_HOST:
		return fnmatch(wanted, text, FNM_CASEFOLD) == 0;
	case KEY_MODE:
		return strcasecmp(text, wanted) == 0;
	default:
		return false;
	}
}

bool selection_accepts_text(const struct selection *selection, enum key key, const char *text)
{
	const struct filter *filter = &selection->filters[key];

	for (size_t i = 0; i < filter->count; i++)
		if (text_matches(key, text, filter->values[i]))
			return true;
	return filter->count == 0;
}

static bool is_id_prefix(const char *id, const char *wanted)
{
	return strlen(wanted) >= ID_PREFIX_MIN && strncasecmp(id, wanted, strlen(wanted)) == 0;
}

static bool cgroup_matches(enum key key, const char *cgroup, const char *wanted)
{
	switch (key) {
	case KEY_UNIT:
		return cgroup_is_in_slice(cgroup, wanted);
	case KEY_CONTAINER:
		/* kubectl shows an id as containerd://ID. */
		return is_id_prefix(workload_of_cgroup(cgroup).container,
				    strstr(wanted, "://") ? path_base(wanted) : wanted);
	case KEY_POD:
		return is_id_prefix(workload_of_cgroup(cgroup).pod, wanted);
	default:
		return false;
	}
}

bool selection_accepts_label(const struct selection *selection, enum key key, const char *text,
			     const char *cgroup)
{
	const struct filter *filter = &selection->filters[key];

	for (size_t i = 0; i < filter->count; i++)
		if (cgroup_matches(key, cgroup, filter->values[i]))
			return true;
	return selection_accepts_text(selection, key, text);
}

/* ---- Hosts ---- */

bool labels_share_key(const char *a, const char *b)
{
	size_t length = strcspn(b, "=");

	return strncmp(a, b, length) == 0 && a[length] == '=';
}

const char *labels_find(const char *labels, const char *key)
{
	while (*labels != '\0' && !labels_share_key(labels, key)) {
		labels = strchrnul(labels, '\n');
		labels += *labels == '\n';
	}
	return *labels != '\0' ? strchr(labels, '=') + 1 : "";
}

static bool has_label(const char *labels, const char *wanted)
{
	const char *found = labels_find(labels, wanted), *pattern = strchr(wanted, '=') + 1;
	AUTO_FREE char *value = strndup(found, strcspn(found, "\n"));

	return value && (streq(value, pattern) || fnmatch(pattern, value, 0) == 0);
}

static bool accepts_labels(const struct filter *filter, const char *labels)
{
	for (size_t i = 0; i < filter->count; i++) {
		bool any = false;

		for (size_t j = 0; j < filter->count && !any; j++)
			any = labels_share_key(filter->values[j], filter->values[i]) &&
			      has_label(labels, filter->values[j]);
		if (!any)
			return false;
	}
	return true;
}

uint32_t selection_host_misses(const struct selection *selection,
			       const struct dictionary *dictionary, uint32_t host)
{
	const struct host *entry = dictionary_host(dictionary, host);
	uint32_t misses = 0;

	for (enum key key = KEY_HOSTNAME; key <= KEY_HOST; key++)
		if (!selection_accepts_text(selection, key,
					    dictionary_string(dictionary, entry->hostname)))
			misses |= KEY_BIT(key);
	if (!accepts_labels(&selection->filters[KEY_LABEL],
			    dictionary_string(dictionary, entry->labels)))
		misses |= KEY_BIT(KEY_LABEL);
	return misses;
}

bool selection_accepts_host(const struct selection *selection, const struct dictionary *dictionary,
			    uint32_t host)
{
	return selection_host_misses(selection, dictionary, host) == 0 &&
	       (!selection->other_side ||
		selection_host_misses(selection->other_side, dictionary, host) != 0);
}
