uvipImage: registry.example.com/uvip:0.1.0
