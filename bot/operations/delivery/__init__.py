"""What a chat front end stores about its messages, requests and users."""
