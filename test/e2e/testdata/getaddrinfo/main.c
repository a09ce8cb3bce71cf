// Prints a name's addresses as the C library finds them, or why it found none.
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = getaddrinfo(argv[1], NULL, &hints, &found);
	if (err) {
		puts(err == EAI_NONAME ? "no such name" : err == EAI_AGAIN ? "temporary failure" : gai_strerror(err));
		return 1;
	}
	for (; found; found = found->ai_next) {
		char address[64];
		if (!getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST))
			puts(address);
	}
	return 0;
}
