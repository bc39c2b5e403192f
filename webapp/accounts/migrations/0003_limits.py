from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_prices"),
    ]

    operations = [
        migrations.AddField(
            model_name="connection",
            name="concurrency",
            field=models.PositiveIntegerField(null=True),
        ),
    ]
