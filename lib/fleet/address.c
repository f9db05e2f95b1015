#include "fleet/address.h"

#include <ctype.h>
#include <strings.h>

#include "base/file.h"
#include "base/parse.h"

#define CREDENTIALS_BYTES_MAX (4 * KIB)
#define IDENTIFIER_LENGTH_MAX 64
#define BLANKS " \t\r\n"

void endpoint_deinit(struct endpoint *endpoint)
{
	if (endpoint->credentials)
		explicit_bzero(endpoint->credentials, strlen(endpoint->credentials));
	free(endpoint->credentials);
	free(endpoint->database);
	free(endpoint->url);
}

bool fleet_is_identifier(const char *text)
{
	size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				     "0123456789_");

	return length > 0 && length <= IDENTIFIER_LENGTH_MAX && text[length] == '\0' &&
	       !isdigit((uint8_t)text[0]);
}

/* A URL that is refused may hold a password, so no message repeats it. */
static int read_url(struct endpoint *endpoint, const char *url, struct error *err)
{
	const char *query = strchr(url, '?');
	const char *database = query ? startswith(query, "?database=") : FLEET_DEFAULT_DATABASE;

	if (strchr(url, '@') || (query && strcasestr(query, "password")))
		return error_set(
			err, -EINVAL,
			"The fleet's URL must not hold credentials, which other users could see; put USER:PASSWORD in a file and give --credentials FILE");
	if ((strncasecmp(url, "http://", strlen("http://")) != 0 &&
	     strncasecmp(url, "https://", strlen("https://")) != 0) ||
	    strpbrk(url, BLANKS "#"))
		return error_set(
			err, -EINVAL,
			"The fleet's URL must be like https://HOST:8443 or http://HOST:8123");
	if (!database || !fleet_is_identifier(database))
		return error_set(
			err, -EINVAL,
			"The fleet's URL may end only in ?database=NAME, of letters, digits and _");
	endpoint->url = strndup(url, strcspn(url, "?"));
	endpoint->database = strdup(database);
	return endpoint->url && endpoint->database ? 0 : error_oom(err);
}

/* The one line of a text. Spaces at its end may belong to the password, so they stay. */
static char *only_line(char *text, size_t size)
{
	char *line = text + byte_order_mark_length(text);
	char *end;

	line += strspn(line, BLANKS);
	end = line + strcspn(line, "\r\n");
	if (end + strspn(end, BLANKS) != text + size)
		return NULL;
	*end = '\0';
	return line;
}

static int read_credentials(struct endpoint *endpoint, const char *path, struct error *err)
{
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	int r = file_read(AT_FDCWD, path, CREDENTIALS_BYTES_MAX, &text, &size);

	/* Other programs take USER:PASSWORD itself in this place, and messages end up in logs. */
	if (r < 0 && strchr(path, ':'))
		return error_set(
			err, -EINVAL,
			"Cannot read the file of credentials: %s; give the path of a file that holds USER:PASSWORD, not that text",
			strerror(-r));
	if (r < 0)
		return error_set(err, -EINVAL, "Cannot read the credentials in %s: %s", path,
				 strerror(-r));

	const char *line = only_line(text, size);

	if (!line || line[0] == ':' || !strchr(line, ':'))
		r = error_set(err, -EINVAL, "%s must hold one line of UTF-8, USER:PASSWORD", path);
	else
		endpoint->credentials = strdup(line);
	explicit_bzero(text, size);
	return r < 0 || endpoint->credentials ? r : error_oom(err);
}

int endpoint_read(struct endpoint *endpoint, const struct fleet_address *address, struct error *err)
{
	int r = read_url(endpoint, address->url, err);

	if (r < 0 || !address->credentials_file)
		return r;
	return read_credentials(endpoint, address->credentials_file, err);
}
